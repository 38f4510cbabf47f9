"""Where a suite's cases come from."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, PositiveInt, Tag

from redraft.contracts.base import Contract

TraceFormat = Literal["openai", "anthropic", "otel", "plain"]
Scalar = str | bool | int | float | None

# The fields that `redraft cases` adds.
FAILED, HIDDEN_FIELDS, SOURCE_TRIAL = "failed_checks", "hidden_fields", "source_trial"
PROVIDER_ERROR = "provider_error"


def _form(value: Any) -> str:
    """Chooses one member of a union, so that a mistake gets one complaint."""
    return "a mapping" if isinstance(value, dict | CaseFiles) else _form_of_files(value)


def _form_of_files(value: Any) -> str:
    return "a list" if isinstance(value, list | tuple) else "a path"


_Path = Annotated[str, Tag("a path")]
_Paths = Annotated[tuple[str, ...], Field(min_length=1), Tag("a list")]


class CaseFiles(Contract):
    files: Annotated[_Path | _Paths, Discriminator(_form_of_files)]
    """A path or a glob, or a list of them."""
    format: TraceFormat | None = None
    """The form of the traces, where it is not detected. `plain` imports none."""
    id: str | None = None
    """The field that names a case, with dots to reach inside, as in `response.id`."""
    where: dict[str, Scalar | tuple[Scalar, ...]] = Field(default_factory=dict)
    """Only the rows in which each field has this value, or one of these. Null stands for a missing or empty one."""
    growing: bool = False
    """The files are still being written, so a last line that is not whole is left for the next run."""
    unseen: bool = False
    """Only the cases that earlier runs of this suite have not brought to an outcome."""
    sample: PositiveInt | None = None
    """At most this many cases, drawn at random."""
    seed: int = 0
    """Fixes the sample."""

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.files,) if isinstance(self.files, str) else self.files


CasesSource = Annotated[_Path | _Paths | Annotated[CaseFiles, Tag("a mapping")], Discriminator(_form)]
