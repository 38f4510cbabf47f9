"""Every kind of check that a suite can name."""

from typing import Annotated

from pydantic import Field

from redraft.contracts.checks.grounding import NumbersGrounded
from redraft.contracts.checks.shape import FitsSchema
from redraft.contracts.checks.text import Contains, ExactMatch, Regex, WordCount

AnyCheck = Annotated[
    Contains | ExactMatch | FitsSchema | NumbersGrounded | Regex | WordCount, Field(discriminator="kind")
]
