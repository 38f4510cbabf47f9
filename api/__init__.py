"""Redraft: evaluate an LLM pipeline, repair only what failed, and never exceed the budget.

These names load on first use, so that `redraft --help` and the servers do not pay for them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from redraft.analysis.summary import RunSummary
    from redraft.analysis.trials import TrialResult
    from redraft.contracts.checks import Subject
    from redraft.contracts.errors import BadInput, HomeUnavailable, RedraftError
    from redraft.contracts.findings import Evidence, Measurement, Observation
    from redraft.contracts.suite import Suite
    from redraft.contracts.watcher import Watcher
    from redraft.engine.once import once
    from redraft.engine.steps.python import StepContext
    from redraft.engine.usercode import ToolError
    from redraft.experiments.explain.run import explain
    from redraft.experiments.improve.run import improve
    from redraft.experiments.study.run import study
    from redraft.experiments.tune.run import tune
    from redraft.front import arun, arun_case, rank, repair, results, resume, run, run_case, run_matrix
    from redraft.live.chunks import Replace
    from redraft.live.feedback import feedback, trial_id
    from redraft.live.guarded_call import NotAccepted
    from redraft.live.guards import guard, loop_of
    from redraft.live.loop import Loop
    from redraft.live.meter.client import meter
    from redraft.live.tenant_keys import tenant_key
    from redraft.readers.suite import load_suite

__all__ = [
    "BadInput",
    "Evidence",
    "HomeUnavailable",
    "Loop",
    "Measurement",
    "NotAccepted",
    "Observation",
    "RedraftError",
    "Replace",
    "RunSummary",
    "StepContext",
    "Subject",
    "Suite",
    "ToolError",
    "TrialResult",
    "Watcher",
    "arun",
    "arun_case",
    "explain",
    "feedback",
    "guard",
    "improve",
    "load_suite",
    "loop_of",
    "meter",
    "once",
    "rank",
    "repair",
    "results",
    "resume",
    "run",
    "run_case",
    "run_matrix",
    "study",
    "tenant_key",
    "trial_id",
    "tune",
]

_SUBMODULES = ("flows", "judging", "kinds", "tasks", "tuning")
_MODULES = {
    "live.chunks": ("Replace",),
    "live.feedback": ("feedback", "trial_id"),
    "live.guarded_call": ("NotAccepted",),
    "live.guards": ("guard", "loop_of"),
    "live.loop": ("Loop",),
    "live.meter.client": ("meter",),
    "live.tenant_keys": ("tenant_key",),
    "experiments.explain.run": ("explain",),
    "experiments.improve.run": ("improve",),
    "experiments.study.run": ("study",),
    "readers.suite": ("load_suite",),
    "experiments.tune.run": ("tune",),
    "front": (
        "arun",
        "arun_case",
        "rank",
        "repair",
        "results",
        "resume",
        "run",
        "run_case",
        "run_matrix",
    ),
    "analysis.summary": ("RunSummary",),
    "analysis.trials": ("TrialResult",),
    "contracts.errors": ("BadInput", "HomeUnavailable", "RedraftError"),
    "contracts.findings": ("Evidence", "Measurement", "Observation"),
    "contracts.checks": ("Subject",),
    "contracts.suite": ("Suite",),
    "engine.once": ("once",),
    "engine.steps.python": ("StepContext",),
    "engine.usercode": ("ToolError",),
    "contracts.watcher": ("Watcher",),
}
# These run batches or read them, which the slim install cannot.
_OF_THE_WHOLE = ("front", *(f"experiments.{kind}.run" for kind in ("explain", "improve", "study", "tune")))


def __getattr__(name: str) -> Any:
    from redraft.contracts.libraries import is_whole, require_whole

    if name in _SUBMODULES:
        return import_module(f"redraft.{name}")
    for module, names in _MODULES.items():
        if name in names:
            if module in _OF_THE_WHOLE and not is_whole():
                # It fails only when called, so that a service may share a module with its evaluations.
                return lambda *_, **__: require_whole(f"`redraft.{name}`")
            return getattr(import_module(f"redraft.{module}"), name)
    raise AttributeError(f"module 'redraft' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
