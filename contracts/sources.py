"""Where a suite's cases come from."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, PositiveInt, Tag

from redraft.contracts.base import Contract

TraceFormat = Literal["openai", "anthropic", "otel", "plain"]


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
