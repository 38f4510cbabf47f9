"""`@redraft.guard`: a Loop round one function of the user's."""

import asyncio
import inspect
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, Unpack, cast

from pydantic_core import to_jsonable_python

from redraft.analysis.trials import TrialResult
from redraft.contracts.base import storable
from redraft.contracts.callables import annotation_is
from redraft.contracts.errors import BadInput, RedraftError, suggest
from redraft.contracts.suite import Suite
from redraft.engine.signatures import UserFunction
from redraft.engine.steps.base import StepRun
from redraft.engine.steps.python import UNGUARDED, PythonStep, StepContext
from redraft.engine.usercode import Caller
from redraft.front import SuiteSource, checking_arguments, load_suite
from redraft.live_request import LiveRequest
from redraft.loop import Loop, LoopOptions, LoopSettings
from redraft.readers.suite import LoadedSuite, build_suite

P = ParamSpec("P")
R = TypeVar("R")

_GUARD = "__redraft_guard__"
# It is the user's own function, called by their own program: only `deadline` limits it.
_NO_LIMIT_SECONDS = 86_400


class GuardOptions(LoopOptions, total=False):
    """Those of a Loop, and keys of a suite."""

    name: str
    """Of the suite, whose runs share `budget.day`. Left out: the function's."""
    checks: Sequence[Mapping[str, Any] | Callable[..., Any]]
    judges: Sequence[Mapping[str, Any]]
    models: Mapping[str, Mapping[str, Any]]
    budget: Mapping[str, float]
    routes: Mapping[str, Any]
    stop: Mapping[str, Any]
    holdout: Mapping[str, Any]
    certify: Mapping[str, float]
    cost: float
    """USD for each call of the function, for what it spends outside the ledger."""
    omit: Collection[str]
    """Parameters whose arguments are not stored."""


class NotAccepted(RedraftError):
    """No output of a guarded function was accepted."""

    def __init__(self, result: TrialResult, value: Any = None) -> None:
        super().__init__(result, value)
        self.result = result
        self.value = value
        """What the function returned for the best attempt, which did not pass. None where there is none."""

    def __str__(self) -> str:
        return f"{self.result.outcome}: {self.result.detail or self.result.reason}"


@dataclass
class _Call:
    """One call of a guarded function, through all its rounds."""

    bound: inspect.BoundArguments
    values: dict[int, Any] = field(default_factory=dict)
    error: Exception | None = None

    def attempt(self, function: Callable[..., Any], number: int, supplied: dict[str, Any]) -> Callable[[], Any]:
        bound = inspect.BoundArguments(self.bound.signature, self.bound.arguments | supplied)
        call = partial(function, *bound.args, **bound.kwargs)

        def run() -> Any:
            try:
                return self.values.setdefault(number, call())
            except Exception as error:
                self.error = error
                raise

        async def arun() -> Any:
            try:
                return self.values.setdefault(number, await call())
            except Exception as error:
                self.error = error
                raise

        return arun if inspect.iscoroutinefunction(function) else run

    def returned(self, result: TrialResult, shadow: bool) -> Any:
        if shadow and self.values:
            return self.values[1]
        if self.error and result.outcome == "error":
            raise self.error
        value = None if result.output is None else self.values.get(result.round or 1)
        if result.outcome != "accepted":
            raise NotAccepted(result, value)
        # Text is checked without a model's reasoning, so that is not returned either.
        return result.output if type(value) is str else value


_CALL: ContextVar[_Call | None] = ContextVar("guarded call", default=None)


class _GuardedStep(PythonStep):
    """It is stored, and runs in a batch, as a `python` step. Live, it gets the caller's own objects."""

    def load(self, folder: Path) -> UserFunction:
        assert self.function.target
        function = UserFunction(self.function, self.function.target)
        function.convert(self.arguments or ())
        return function

    def _bound(self, run: StepRun, context: StepContext) -> Callable[[], Any]:
        if not run.trial.run.spec.live or not (call := _CALL.get()):
            return super()._bound(run, context)
        function, supplied = run.resource, dict[str, Any]()
        for name in self._supplied(function):
            if name != "feedback":
                supplied[name] = context
            elif context.feedback or name not in call.bound.arguments:
                supplied[name] = context.feedback
        return call.attempt(function.function, run.trial.round, supplied)


def _type_name(value: Any) -> str:
    return f"<{type(value).__name__}>"


def _as_field(value: Any) -> Any:
    """A connection or a stream is stored as its type's name. Reading an iterator would use it up."""
    if isinstance(value, Iterator):
        return _type_name(value)
    if isinstance(value, dict):
        return {storable(str(key)): _as_field(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_field, value))
    try:
        return storable(to_jsonable_python(storable(value), inf_nan_mode="null", fallback=_type_name))
    except Exception:
        return _type_name(value)


def _with_ids(evaluators: Any) -> Any:
    """One that has no id is named after its kind or its function."""
    if not isinstance(evaluators, list | tuple):
        return evaluators
    named, seen = [], Counter[str]()
    for each in evaluators:
        if isinstance(each, Mapping) and "id" not in each:
            seen[name := _identifier(str(each.get("kind", "rubric")))] += 1
            each = {"id": name if seen[name] == 1 else f"{name}_{seen[name]}", **each}
        named.append(each)
    return named


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)


class _Guard:
    def __init__(self, function: Callable[..., Any], source: SuiteSource | None, options: dict[str, Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f"{function.__name__} yields its answer, and only a whole one can be checked. Return it.")
        for name in sorted(options.keys() - GuardOptions.__optional_keys__):
            raise BadInput(f"guard has no option '{name}'. {suggest(name, GuardOptions.__optional_keys__)}")
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._supplied = {n for n, p in parameters.items() if n == "feedback" or annotation_is(p, "StepContext")}
        self._omitted = set(options.pop("omit", ()))
        for name in sorted(self._omitted - parameters.keys()):
            raise BadInput(f"omit: {function.__name__} has no parameter '{name}'. {suggest(name, parameters)}")
        self._options = {name: options.pop(name) for name in LoopOptions.__optional_keys__ & options.keys()}
        with checking_arguments():
            LoopSettings.model_validate(self._options)
        self._suite = self._suite_round(function, source, options)
        self._loop: Loop | None = None
        self._lock = threading.Lock()

    def _suite_round(
        self, function: Callable[..., Any], source: SuiteSource | None, keys: dict[str, Any]
    ) -> LoadedSuite:
        name = getattr(function, "__name__", "function")
        step: dict[str, Any] = {"id": _identifier(name), "kind": "python", "timeout": _NO_LIMIT_SECONDS}
        given, folder, tree = {"name": name}, Path(), None
        if source is not None:
            loaded = load_suite(source)
            own, *others = loaded.suite.steps
            if others:
                raise BadInput(f"The suite has several steps, and {name} can stand in for only one. Use redraft.Loop.")
            kept = own.model_fields_set & {"id", "cost", "timeout", "repeatable"}
            step |= {key: getattr(own, key) for key in kept}
            # The program that calls the function has done its own set-up.
            given = {key: getattr(loaded.suite, key) for key in loaded.suite.model_fields_set - {"lifespan"}}
            folder, tree = loaded.folder, loaded.tree
        step |= {"cost": keys.pop("cost")} if "cost" in keys else {}
        parameters = self._signature.parameters.values()
        step["arguments"] = {
            each.name: f"{{{{ case.{each.name} }}}}"
            for each in parameters
            if each.name not in self._supplied | self._omitted
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        with checking_arguments():
            steps = [_GuardedStep.model_validate({**step, "function": function})]
        keys |= {key: _with_ids(keys[key]) for key in ("checks", "judges") if key in keys}
        return build_suite({**given, **keys, "steps": steps}, folder, tree)

    @property
    def loop(self) -> Loop:
        """Made at the first call, when the keys are set and the function's module has been imported."""
        if self._loop is None:
            with self._lock:
                self._loop = self._loop or Loop(self._suite, **self._options)
        return self._loop

    def start(self, args: Any, kwargs: Any, caller: Caller) -> tuple[_Call, LiveRequest]:
        bound, loop = self._signature.bind_partial(*args, **kwargs), self.loop
        bound.apply_defaults()
        if self._signature.parameters.keys() - bound.arguments.keys() - self._supplied:
            self._signature.bind(*args, **kwargs)  # raises the TypeError that the function would
        unstored = self._supplied | self._omitted
        fields = {name: _as_field(value) for name, value in bound.arguments.items() if name not in unstored}
        request = LiveRequest(fields, None, loop.settings.deadline, caller)
        if caller.loop is None and request.deadline is None:
            caller.run_sync = request.on_callers_thread  # a database's connection may belong to that thread
        token = _CALL.set(call := _Call(bound))
        try:
            return call, loop.submit(request)
        finally:
            _CALL.reset(token)


def guard(
    suite: str | Path | Mapping[str, Any] | Suite | None = None, /, **options: Unpack[GuardOptions]
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Checks what a function returns, and calls it again with the findings in its parameter `feedback`.

    The function, sync or async, then returns a value that was accepted, or raises NotAccepted. Its arguments are the
    case's fields. With `suite`, it stands in for that suite's one step, and the options replace the suite's keys.
    """
    if callable(suite):
        raise BadInput("guard needs to be told what to check, as in @redraft.guard(checks=[…]).")

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        guarded = _Guard(function, suite, dict(options))

        def call_sync(*args: P.args, **kwargs: P.kwargs) -> Any:
            call, request = guarded.start(args, kwargs, Caller())
            return call.returned(request.wait(), guarded.loop.settings.shadow)

        async def call_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            call, request = guarded.start(args, kwargs, Caller(asyncio.get_running_loop()))
            return call.returned(await asyncio.wrap_future(request.answer), guarded.loop.settings.shadow)

        wrapper = wraps(function)(call_async if inspect.iscoroutinefunction(function) else call_sync)
        vars(wrapper).update({_GUARD: guarded, UNGUARDED: (wrapper, function)})
        return cast(Callable[P, R], wrapper)

    return decorate


def loop_of(function: Callable[..., Any]) -> Loop:
    """The Loop round a guarded function, to open, flush or close."""
    if not isinstance(guarded := getattr(function, _GUARD, None), _Guard):
        raise BadInput(f"{getattr(function, '__name__', function)} is not under @redraft.guard.")
    return guarded.loop
