"""Running one check on one candidate."""

from collections.abc import Sequence

from redraft.contracts.assessment import Assessment
from redraft.contracts.base import storable
from redraft.contracts.checks.arguments import ToolArgumentsValid
from redraft.contracts.checks.base import Check, Subject, Unusable, readable
from redraft.contracts.checks.conflicts import case_conflict
from redraft.contracts.checks.programs import Command, PythonCheck, UnitTests
from redraft.contracts.checks.shape import FitsSchema
from redraft.contracts.fields import json_path
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.money import NANO
from redraft.tasks.checking.command import run_command
from redraft.tasks.checking.functions import run_function
from redraft.tasks.checking.narrowing import field_of, within_field
from redraft.tasks.checking.tool_schemas import validators_for
from redraft.tasks.checking.unit_tests import run_unit_tests
from redraft.tasks.live import LiveTrial
from redraft.tasks.workshop import Workshop


async def _observe(shop: Workshop, check: Check, subject: Subject) -> Observation | Sequence[Observation]:
    match check:
        case FitsSchema():
            return shop.materials.shape(check.shape).observe(subject.output, check.demand("JSON that fits the schema"))
        case ToolArgumentsValid():
            toolbox = shop.materials.toolboxes.get(shop.suite.step_of(check))
            return check.against(subject, validators_for(check, shop.folder, toolbox))
        case PythonCheck():
            seen = await run_function(check, subject, shop.materials.code[check.function], shop.suite.ladders)
        case Command():
            seen = await run_command(check, subject, shop.folder)
        case UnitTests():
            seen = await run_unit_tests(check, subject, shop.folder)
        case _:
            return check.evaluate(subject)
    # Users' code can say anything, a key or half a surrogate pair included.
    return [type(each).model_validate(shop.redact(storable(each.model_dump()))) for each in seen]


async def _observations(shop: Workshop, trial: LiveTrial, check: Check, held_out: bool) -> list[Observation]:
    suite, step = shop.suite, shop.suite.step_of(check)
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
    subject = Subject(output, names, took.nanousd / NANO, took.seconds or 0, took.unmetered, took.seconds is not None)
    observations = check.conclude(await _observe(shop, check, subject))
    return within_field(observations, check.field) if check.field else observations


async def apply_check(shop: Workshop, trial: LiveTrial, check: Check, held_out: bool) -> Assessment:
    observations, step = await _observations(shop, trial, check, held_out), shop.suite.step_of(check)
    return Assessment(check.id, "check", check, step, observations, check.field, check.oracle and not held_out)
