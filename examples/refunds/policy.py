"""The refund policy. No model has a say in it."""

from decimal import Decimal
from typing import Any

from redraft import StepContext

RETURN_DAYS = 30


def is_refundable(line: dict[str, Any], days: int) -> bool:
    return bool(line["damaged"] or (days <= RETURN_DAYS and not line["final_sale"]))


def decide(context: StepContext) -> dict[str, Any]:
    asked = context.case["lines"]
    granted = [line for line in asked if is_refundable(line, context.case["days_since_delivery"])]
    return {
        "action": "refund" if len(granted) == len(asked) else "partial refund" if granted else "no refund",
        "lines": [line["item"] for line in granted],
        "amount": f"{sum(Decimal(line['price']) for line in granted):.2f}",
    }
