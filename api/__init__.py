"""Redraft: evaluate an LLM pipeline, repair only what failed, and never pass the budget.

The names below load on first use, so that `redraft --help` and the servers do not pay for them.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from redraft.front import (
        BadInput,
        RedraftError,
        RunSummary,
        TrialResult,
        Watcher,
        aresume,
        arun,
        load_suite,
        results,
        resume,
        run,
    )

__all__ = [
    "BadInput",
    "RedraftError",
    "RunSummary",
    "TrialResult",
    "Watcher",
    "aresume",
    "arun",
    "load_suite",
    "results",
    "resume",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'redraft' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("redraft.front"), name)
