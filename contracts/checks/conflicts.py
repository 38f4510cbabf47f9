"""Requirements that cannot all hold."""

from collections.abc import Iterator, Sequence

from redraft.contracts.checks.base import Check
from redraft.contracts.errors import KeyPath, Problem


def conflicts(checks: Sequence[tuple[KeyPath, Check]], last_step: str) -> Iterator[Problem]:
    yield from ()
