"""Running checks on one candidate, whatever their kinds."""

import inspect
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from pydantic import JsonValue, TypeAdapter, ValidationError

from redraft.contracts.assessment import Assessment
from redraft.contracts.base import storable
from redraft.contracts.candidate import StepOutput
from redraft.contracts.checks import Check, Seen, Subject, Unusable, readable
from redraft.contracts.conflicts import case_conflict
from redraft.contracts.errors import TrialFailed, suggest
from redraft.contracts.fields import FieldPath, json_path, narrow, parse_json, with_field
from redraft.contracts.findings import Evidence, Observation, Verdict
from redraft.contracts.money import NANO
from redraft.contracts.rules import Rule
from redraft.contracts.steps import Step
from redraft.contracts.templates import as_text
from redraft.engine.state import Trial

_EACH = re.compile(r"\[\s*[*?]|\.\*")


async def run_gate(trial: Trial, step: str) -> None:
    """The checks that can run once this step has ended."""
    suite = trial.run.suite
    if trial.outputs[step].truncated:
        trial.assessments.append(_cut_off(suite.graph.steps[step], trial.outputs[step]))
    await run_checks(trial, suite.gates[step], held_out=False)


async def run_checks(trial: Trial, checks: Sequence[Check], held_out: bool) -> None:
    for check in checks:
        if check.id in trial.skips:
            trial.skipped.append(Verdict(check=check.id, source="check", status="skipped", soft=check.soft))
        elif trial.is_active and not trial.breaks_its_schema:
            with trial.guarded(f"check '{check.id}'"):
                seen, step = await _observe(trial, check, held_out), trial.run.suite.step_of(check)
                oracle = check.oracle and not held_out
                trial.assessments.append(Assessment(check.id, "check", check, step, seen, check.field, oracle))


async def _observe(trial: Trial, check: Check, held_out: bool) -> list[Observation]:
    run = trial.run
    suite, step = run.suite, run.suite.step_of(check)
    names = trial.names(with_hidden=held_out or check.oracle)
    # A finding in the loop must give away nothing of an oracle or a held-out check.
    others = (
        [*suite.checks, *suite.holdout.checks]
        if held_out
        else [c for c in suite.checks if check.oracle or not c.oracle]
    )
    if why := case_conflict(check, others, suite.graph.last, names):
        return [check.conflict(why)]
    if check.field and not json_path(check.field).startswith("$.answer"):
        readable(trial.outputs[step].calls or ())
    output = field_of(trial.outputs[step], check.field) if check.field else trial.outputs[step]
    if output is None:
        lacking = Evidence.absent(f"the field {check.field}")
        return [Unusable(expected=f"JSON with the field {check.field}", observed="no such field", evidence=lacking)]
    took = trial.took(step)
    figures = took.nanousd / NANO, took.seconds or 0, took.unmetered, took.seconds is not None
    seen = check.evaluate(
        Subject(output, names, *figures, run.resources[check], run.resources[suite.graph.steps[step]])
    )
    if inspect.isawaitable(seen):
        async with run.gateway.abandonable():
            seen = await seen
    # Users' code can say anything, a key or half a surrogate pair included.
    observations = [
        each if each.passed else type(each).model_validate(run.gateway.redact(storable(each.model_dump())))
        for each in check.conclude(verified(seen, suite.ladders))
    ]
    if held_out:
        observations = [each.model_copy(update={"facts": ()}) for each in observations]
    # The rest of a reply that was cut off is not known, so nothing may make it look whole.
    whole = trial.outputs[step]
    may_fix = check.fix and not (held_out or whole.truncated or whole.passages is not None)
    offers = [_fixed(whole, check.field, output, each.fix) if may_fix else None for each in observations]
    observations = [
        each if each.fix is None else each.model_copy(update={"fix": None if offer in offers[:place] else offer})
        for place, (each, offer) in enumerate(zip(observations, offers, strict=True))
    ]
    return within_field(observations, check.field) if check.field else observations


def _fixed(whole: StepOutput, field: str | None, checked: StepOutput, fix: JsonValue) -> str | None:
    """The step's text with a fix in the place of what was checked."""
    if fix is None:
        return None
    if field is None:
        return as_text(fix)
    if isinstance(fix, str) and checked.data is not None:
        with suppress(ValueError):
            fix = parse_json(fix)
    return with_field(whole, field, fix)


def verified(seen: Seen, failures: Collection[str]) -> Seen:
    for each in seen if isinstance(seen, list | tuple) else [seen]:
        if problem := _problem(each, failures):
            raise TrialFailed(f"it returned {problem}")
    return seen


def _problem(seen: object, failures: Collection[str]) -> str | None:
    if not isinstance(seen, Observation):
        return f"{type(seen).__name__}, and must return Observations"
    if seen.passed is None:
        return "an Observation with passed=None, and a check must decide"
    if seen.failure is not None and seen.failure not in failures:
        return f"the failure class '{seen.failure}', which has no route. {suggest(seen.failure, failures)}"
    if seen.evidence and seen.evidence.path:
        try:
            TypeAdapter(FieldPath).validate_python(seen.evidence.path)
        except ValidationError:
            return f"evidence with the path {seen.evidence.path!r}, which is not a JSONPath"
    return None


def _cut_off(step: Step, output: StepOutput) -> Assessment:
    """An output that is cut off has failed, even where no check of the suite would notice."""
    limit, within = "max_tokens", "short enough for `max_tokens`"
    if output.out_of_turns and (turns := getattr(step, "max_turns", None)):
        limit, within = "turns", f"within {turns} turns"
    cut_off = Observation(
        passed=False,
        expected=f"a whole answer, {within}",
        observed="it was cut off",
        evidence=Evidence.absent("the end of the answer"),
    )
    return Assessment(f"{step.id}.{limit}", "check", Rule(id=limit, failure="incomplete_answer"), step.id, [cut_off])


@cache
def _selects_many(field: str) -> bool:
    import jsonpath_rfc9535  # slow to import

    return not jsonpath_rfc9535.compile(json_path(field)).singular_query()


def field_of(output: StepOutput, field: str) -> StepOutput | None:
    """`lines[*].sku` of no lines is an empty list, not a missing field. So is a filter that keeps none."""
    found = narrow(output, field)
    if found is None and _selects_many(field) and (each := _EACH.search(field)):
        parent = narrow(output, field[: each.start()].rstrip(".") or "$")
        if parent and isinstance(parent.data, list | dict) and (not parent.data or each[0].endswith("?")):
            return StepOutput(text="[]", data=[])
    return found


def within_field(observations: list[Observation], field: str) -> list[Observation]:
    """A path into a list that a wildcard gathered leads nowhere in the output, so the field's own path stands."""
    if not _selects_many(field):
        return observations
    return [
        seen.model_copy(update={"evidence": seen.evidence and seen.evidence.model_copy(update={"path": None})})
        for seen in observations
    ]
