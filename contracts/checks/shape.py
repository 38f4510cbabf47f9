"""Checks against a schema. They need the suite's files, so `tasks/checks.py` runs them."""

from typing import Literal

from pydantic import Field

from redraft.contracts.checks.base import Check
from redraft.contracts.code import SchemaSource


class FitsSchema(Check):
    kind: Literal["json_schema", "pydantic"]
    failure: str = "schema_violation"
    shape: SchemaSource = Field(alias="schema")
    """A JSON Schema, a file that holds one, or `module:Class` for a pydantic class."""
