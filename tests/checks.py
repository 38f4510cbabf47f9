"""Running one check on one output, without a trial."""

from pydantic import TypeAdapter

from redraft.contracts.candidate import StepOutput
from redraft.contracts.checks import AnyCheck, Subject
from redraft.contracts.templates import as_text, printable
from redraft.engine.checks.stage import field_of

CHECKS = TypeAdapter(AnyCheck)


def check(kind, **keys):
    return CHECKS.validate_python({"id": kind, "kind": kind, **keys})


def subject(output, case=None, **steps):
    if not isinstance(output, StepOutput):
        output = StepOutput(text=as_text(output), data=None if isinstance(output, str) else output)
    return Subject(output, {"case": printable(case or {}), **{name: step.value for name, step in steps.items()}})


def faults(rule, output, case=None, **steps):
    given = subject(output, case, **steps)
    if rule.field:
        given = Subject(field_of(given.output, rule.field), given.names)
    return [seen for seen in rule.conclude(rule.evaluate(given)) if not seen.passed]


def marked(rule, output, case=None, **steps):
    return [fault.evidence.text for fault in faults(rule, output, case, **steps)]
