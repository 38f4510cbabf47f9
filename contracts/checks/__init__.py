"""Every kind of check that a suite can name."""

from typing import Annotated

from pydantic import Field

from redraft.contracts.checks.arguments import ToolArgumentsMatch, ToolArgumentsValid
from redraft.contracts.checks.counts import CharacterCount, SentenceCount, Usage, WordCount
from redraft.contracts.checks.grounding import NumbersGrounded, Quotes
from redraft.contracts.checks.programs import Command, PythonCheck, UnitTests
from redraft.contracts.checks.refusal import Refusal
from redraft.contracts.checks.retrieval import Citations, RetrievalRecall
from redraft.contracts.checks.shape import FitsSchema
from redraft.contracts.checks.similarity import EditDistance, ExactMatch, TokenF1
from redraft.contracts.checks.syntax import ValidJson, ValidSql, ValidXml, ValidYaml
from redraft.contracts.checks.text import Affix, Contains, Regex
from redraft.contracts.checks.trajectory import ToolCount, ToolsForbidden, ToolsNotRepeated, ToolsOrdered, ToolsRequired
from redraft.contracts.checks.values import Equals, Number, SetEquals

_Text = Contains | Affix | Regex | WordCount | SentenceCount | CharacterCount | Refusal
_Reference = Equals | Number | SetEquals | ExactMatch | TokenF1 | EditDistance
_Structure = ValidJson | ValidXml | ValidYaml | ValidSql | FitsSchema
_Grounding = NumbersGrounded | Quotes | Citations | RetrievalRecall
_Tools = ToolsRequired | ToolsForbidden | ToolsOrdered | ToolCount | ToolsNotRepeated
_Arguments = ToolArgumentsValid | ToolArgumentsMatch
_Programs = PythonCheck | Command | UnitTests

AnyCheck = Annotated[
    _Text | _Reference | _Structure | _Grounding | _Tools | _Arguments | Usage | _Programs, Field(discriminator="kind")
]
