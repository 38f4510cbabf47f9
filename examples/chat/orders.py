"""The assistant's tools."""

from redraft import ToolError

ORDERS = {
    "4102": {"item": "copper kettle", "status": "shipped", "arrives": "Thursday"},
    "4117": {"item": "bread knife", "status": "not yet packed", "arrives": "Monday"},
    "4125": {"item": "pasta machine", "status": "delivered", "left_with": "the neighbour at number 8"},
}


def look_up(order: str) -> dict[str, str]:
    """Find an order by its number, such as 4000."""
    if order not in ORDERS:
        raise ToolError(f"there is no order {order}")
    return ORDERS[order]


def cancel(order: str) -> str:
    """Cancel an order that has not been packed."""
    if (status := look_up(order)["status"]) != "not yet packed":
        raise ToolError(f"it is {status}, so it cannot be cancelled")
    return f"Order {order} is cancelled."
