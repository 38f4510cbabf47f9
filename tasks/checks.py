"""Running one check on one candidate."""

from redraft.contracts.assessment import Assessment
from redraft.contracts.checks.base import Check, Subject
from redraft.contracts.checks.shape import FitsSchema
from redraft.contracts.fields import narrow
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.money import NANO
from redraft.tasks.live import LiveTrial
from redraft.tasks.workshop import Workshop


async def apply_check(shop: Workshop, trial: LiveTrial, check: Check, held_out: bool) -> Assessment:
    step = shop.suite.step_of(check)
    output = narrow(trial.outputs[step], check.field) if check.field else trial.outputs[step]
    if output is None:
        expected, lacking = f"JSON with the field {check.field}", Evidence.absent(f"the field {check.field}")
        observations = [Observation(passed=False, expected=expected, observed="no such field", evidence=lacking)]
    else:
        nanousd, seconds = trial.cost_of(step)
        subject = Subject(output, trial.names(with_hidden=held_out or check.oracle), nanousd / NANO, seconds)
        seen = (
            shop.materials.shape(check.shape).observe(output)
            if isinstance(check, FitsSchema)
            else check.evaluate(subject)
        )
        observations = check.conclude(seen)
    return Assessment(check.id, "check", check, step, observations, check.field, check.oracle and not held_out)
