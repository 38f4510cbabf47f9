"""The agent's tools. The model is shown each one's name, parameters and docstring."""

from redraft import ToolError

LOANS = {
    "L-17": {"title": "A Field Guide to Mosses", "days_left": 2, "reserved_by_another": False},
    "L-23": {"title": "Bridges of the North", "days_left": 5, "reserved_by_another": True},
}


def look_up(loan: str) -> dict[str, object]:
    """Find a loan by its id, such as L-17."""
    if loan not in LOANS:
        raise ToolError(f"there is no loan {loan}")
    return LOANS[loan]


def renew(loan: str) -> str:
    """Extend a loan."""
    return f"{look_up(loan)['title']} is renewed for 21 days."
