"""A check's `field`, where it may select any number of values."""

import re
from functools import cache

from redraft.contracts.candidate import StepOutput
from redraft.contracts.fields import json_path, narrow
from redraft.contracts.findings import Observation

_EACH = re.compile(r"\[\s*[*?]|\.\*")


@cache
def _selects_many(field: str) -> bool:
    import jsonpath_rfc9535  # slow to import

    return not jsonpath_rfc9535.compile(json_path(field)).singular_query()


def field_of(output: StepOutput, field: str) -> StepOutput | None:
    """`lines[*].sku` of no lines is an empty list, not a missing field. So is a filter that keeps none."""
    found = narrow(output, field)
    if found is None and _selects_many(field) and (each := _EACH.search(field)):
        parent = narrow(output, field[: each.start()].rstrip(".") or "$")
        if parent and isinstance(parent.data, list | dict) and (not parent.data or each[0].endswith("?")):
            return StepOutput(text="[]", data=[])
    return found


def within_field(observations: list[Observation], field: str) -> list[Observation]:
    """A path into a list that a wildcard gathered leads nowhere in the output, so the field's own path stands."""
    if not _selects_many(field):
        return observations
    return [
        seen.model_copy(update={"evidence": seen.evidence and seen.evidence.model_copy(update={"path": None})})
        for seen in observations
    ]
