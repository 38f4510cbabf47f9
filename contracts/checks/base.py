"""The one shape of a check: a subject goes in, and observations come out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from redraft.contracts.candidate import StepOutput
from redraft.contracts.code import named_files
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fields import FieldPath
from redraft.contracts.findings import Observation
from redraft.contracts.routes import Scope
from redraft.contracts.rules import Rule
from redraft.contracts.templates import Names, Template, as_text


@dataclass(frozen=True)
class Subject:
    """The output under a check, and what the check's templates can name."""

    output: StepOutput
    names: Names
    cost_usd: float = 0
    """What the checked step's calls cost."""
    seconds: float = 0
    """How long the checked step's calls took."""

    @property
    def text(self) -> str:
        return self.output.text

    def texts(self, values: Template | Sequence[Template]) -> list[str]:
        """One or more templates as a flat list, since a template may itself give a list."""
        found: list[Any] = []
        for template in [values] if isinstance(values, Template) else values:
            value = template.evaluate(self.names)
            found.extend(value if isinstance(value, list) else [value])
        texts = [as_text(value) for value in found if value is not None]
        if not texts or not all(text.strip() for text in texts):
            # Empty text is in every output, so the check would pass without looking.
            raise TrialFailed(f"{values!r} gives no text to compare with")
        return texts

    def number(self, value: float | Template) -> float:
        given = value.evaluate(self.names) if isinstance(value, Template) else value
        try:
            return float(given)
        except (TypeError, ValueError):
            raise TrialFailed(f"{value!r} gives {as_text(given)!r}, which is not a number") from None


class Check(Rule):
    """A deterministic rule. Each kind is one subclass with its fields and its `evaluate`."""

    kind: str
    step: str | None = None
    """The step whose output is checked. Left out: the last."""
    field: FieldPath | None = None
    """Check this field of a structured output, such as `lines[0].amount`."""
    negate: bool = False
    """Pass where the check would fail, and fail where it would pass."""
    scope: Scope | None = None

    def evaluate(self, subject: Subject) -> Observation | Sequence[Observation]:
        """Passes if every observation does. Give evidence for a pass too: under `negate` it is the defect."""
        raise NotImplementedError

    def files(self) -> tuple[str, ...]:
        """The files beside the suite that decide this check's verdicts."""
        return named_files(self)

    def conclude(self, seen: Observation | Sequence[Observation]) -> list[Observation]:
        """Applies `negate`. A conflict in the contract is no verdict, so it is never inverted."""
        observations = [seen] if isinstance(seen, Observation) else list(seen)
        if not self.negate or any(each.failure == "contract_conflict" for each in observations):
            return observations
        failed = [each for each in observations if not each.passed]
        first = (failed or observations)[0]
        return [first.model_copy(update={"passed": bool(failed), "expected": f"not {first.expected}"})]
