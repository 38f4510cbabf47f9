"""Asking a rubric judge about one candidate."""

from collections.abc import Sequence

from redraft.contracts.assessment import Assessment
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fields import narrow
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.judges import CRITERIA_PER_CALL, VERDICT_ASKS, Criterion, Judge
from redraft.contracts.models import Message, Reply, Request
from redraft.contracts.templates import Names
from redraft.ledger.operations import CallRole
from redraft.tasks.calls import Unreadable
from redraft.tasks.live import LiveTrial
from redraft.tasks.rubric import judge_request
from redraft.tasks.verdicts import Ruling, read_rulings
from redraft.tasks.workshop import Workshop


def _observation(judge: Judge, criterion: Criterion, ruling: Ruling, names: Names) -> Observation:
    passed, scope = ruling.passed, ruling.scope
    if ruling.confidence == "low" and not criterion.soft:
        passed, scope = (False, scope) if judge.unsure == "fail" else (None, "human")
    return Observation(
        passed=passed,
        expected=f'{"no" if criterion.negate else "yes"} to "{criterion.ask.render(names)}"',
        observed="the judge was unsure"
        if ruling.confidence == "low"
        else "yes"
        if passed != criterion.negate
        else "no",
        evidence=ruling.evidence,
        confidence=ruling.confidence,
        explanation=ruling.reason,
        scope=scope,
    )


async def _rulings(
    shop: Workshop,
    trial: LiveTrial,
    judge: Judge,
    group: Sequence[Criterion],
    first: Request,
    output: str,
    role: CallRole,
) -> list[Ruling]:
    client = shop.models[judge.model]

    def read(reply: Reply) -> list[Ruling]:
        if reply.finish == "length" or not reply.text.strip():
            limit = f"`max_tokens` ({client.model.max_tokens})"
            raise Unreadable(f"the verdict is cut off or empty: raise {limit} of model '{judge.model}'", final=True)
        if reply.finish == "refusal":
            raise Unreadable("the judge declined to answer")
        return read_rulings(reply.text, group, output)

    request, purpose = first, f"judge:{judge.id}/{group[0].id}"
    for _ in range(VERDICT_ASKS):
        try:
            return await shop.gateway.call(trial.purse, client.call(request, purpose, role, read, first))
        except Unreadable as error:
            if error.final:
                raise
            complaint = str(error)
        again = f"{first.messages[0].content}\n\nAn earlier reply could not be used: {complaint}. Reply with JSON only."
        request = first.model_copy(update={"messages": (Message(role="user", content=again),)})
    raise TrialFailed(f"no readable verdict in {VERDICT_ASKS} tries: {complaint}")


async def consult(shop: Workshop, trial: LiveTrial, judge: Judge, held_out: bool) -> list[Assessment]:
    step = shop.suite.step_of(judge)
    names = trial.names(with_hidden=held_out or judge.is_oracle)
    output = narrow(trial.outputs[step], judge.field) if judge.field else trial.outputs[step]

    def assessed(criterion: Criterion, observation: Observation) -> Assessment:
        name = f"{judge.id}.{criterion.id}"
        return Assessment(name, "judge", criterion, step, [observation], judge.field, judge.is_oracle and not held_out)

    if output is None or not output.text.strip():
        # There is nothing to quote, so no judge could fail it.
        empty = Observation(
            passed=False, expected="an answer", observed="nothing", evidence=Evidence.absent("any text")
        )
        return [assessed(criterion, empty) for criterion in judge.criteria]
    shown = {str(reference): reference.render(names) for reference in judge.sees}
    choose_quotes = (
        shop.suite.models[judge.model].provider == "local" if judge.choose_quotes is None else judge.choose_quotes
    )
    assessments = []
    for start in range(0, len(judge.criteria), CRITERIA_PER_CALL):
        group = judge.criteria[start : start + CRITERIA_PER_CALL]
        request = judge_request(group, names, shown, output.text, choose_quotes)
        rulings = await _rulings(shop, trial, judge, group, request, output.text, "holdout" if held_out else "judge")
        assessments += [
            assessed(criterion, _observation(judge, criterion, ruling, names))
            for criterion, ruling in zip(group, rulings, strict=True)
        ]
    return assessments
