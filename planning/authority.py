"""How far each judge of a run is trusted, and the stored calibrations that say so."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_json

from redraft.analysis.calibration.report import Calibration, Pair, measurement
from redraft.contracts.base import digest
from redraft.contracts.entailment import METHOD
from redraft.contracts.families import family
from redraft.contracts.judges import CRITERIA_PER_CALL, Judge
from redraft.contracts.standing import Fingerprint, JudgeStanding, Measurement
from redraft.contracts.suite import Suite
from redraft.engine.judges.prompts import prompt_version
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import KeepDocument
from redraft.planning.job import Job

_PARAMETERS = {"max_tokens", "temperature", "seed", "params", "structured_output"}
# These decide what follows a verdict, and not the verdict.
_CONSEQUENCES = {"weight", "repair_step", "oracle"}

_MOST_ERRORS = 0.05
_KEPT_DISAGREEMENTS = 25


def fingerprint(suite: Suite, judge: Judge) -> Fingerprint:
    models = [suite.models[name] for name in judge.model_names]
    rubric = [each.model_dump(mode="json", exclude=_CONSEQUENCES, exclude_defaults=True) for each in judge.criteria]
    prompts = [METHOD if model.provider == "nli" else [prompt_version(), CRITERIA_PER_CALL] for model in models]
    settings = [model.model_dump(mode="json", include=_PARAMETERS, exclude_defaults=True) for model in models]
    panel = judge.panel and (judge.panel.samples, judge.panel.combine)
    return Fingerprint(
        model=digest([(model.provider, model.model) for model in models]),
        prompt=digest([prompts, list(judge.shown.items()), judge.field, judge.choose_quotes]),
        rubric=digest([rubric, judge.case_criteria]),
        parameters=digest([settings, panel, judge.unsure, judge.threshold]),
    )


def same_family(suite: Suite, judge: Judge) -> tuple[str, ...]:
    """The model that writes what it judges, where that is of its own family."""
    writer = suite.graph.steps[suite.step_of(judge)].writer
    families = {family(suite.models[name].model) for name in judge.model_names}
    return (suite.models[writer].model,) if writer and family(suite.models[writer].model) in families else ()


def standing_of(client: HomeClient, suite: Suite, judge: Judge) -> JudgeStanding:
    """From the newest calibration with its fingerprint. One made in this suite goes first: its labels fit best."""
    now = fingerprint(suite, judge)
    standing = JudgeStanding(
        authority=judge.authority,
        classes=tuple(dict.fromkeys(criterion.failure for criterion in judge.criteria)),
        blocks=judge.authority != "advisory" and (not all(c.soft for c in judge.criteria) or bool(judge.case_criteria)),
        kin=same_family(suite, judge),
    )
    query = (
        "SELECT key, body -> 'fingerprint' AS fingerprint, body -> 'measured' AS measured FROM documents "
        "WHERE kind = 'calibration' AND (key = $key OR ((body ->> 'suite') = $suite AND (body ->> 'judge') = $judge)) "
        "ORDER BY key = $key DESC, (body ->> 'suite') = $suite DESC, created_at DESC LIMIT 1"
    )
    found = client.rows(query, {"key": now.key, "suite": suite.name, "judge": judge.id}) if client.exists else []
    if not found:
        return standing
    if found[0]["key"] != now.key:
        changed = now.differences(Fingerprint.model_validate_json(found[0]["fingerprint"]))
        return standing.model_copy(update={"state": "lapsed", "changed": changed})
    measured = Measurement.model_validate_json(found[0]["measured"])
    earned = tuple(failure for failure, bounds in measured.bounds.items() if not suite.certify.shortfalls(bounds))
    return standing.model_copy(update={"state": "calibrated", "measured": measured, "certified": earned})


def with_standings(job: Job, client: HomeClient) -> Job:
    """Called once, as a run begins. What it puts in `job.spec` is stored, and holds for resumes."""
    suite = job.suite
    standings = {judge.id: standing_of(client, suite, judge) for judge in (*suite.judges, *suite.holdout.judges)}
    return replace(job, spec=job.spec.model_copy(update={"standings": standings}))


def count_use(client: HomeClient, judge: str, pairs: Sequence[Pair]) -> int:
    """Notes this use, and gives its number. An earlier one counts if it shares any row, whatever the rubric was."""
    certifying = [pair.sample for pair in pairs if pair.sample.part == "certify"]
    rows = {digest([each.case.id, each.case.fields.get("output")])[:10] for each in certifying}
    if not rows:
        return 0
    client.perform(KeepDocument(id=uuid.uuid4().hex, kind="certify_use", key=judge, body=json.dumps(sorted(rows))))
    uses = client.rows("SELECT body FROM documents WHERE kind = 'certify_use' AND key = $judge", {"judge": judge})
    return sum(not rows.isdisjoint(json.loads(use["body"])) for use in uses)


def _unfit(calibration: Calibration) -> str | None:
    effort = calibration.effort
    if effort is None:
        return "nothing shows that recorded verdicts came from this judge as it is now"
    if effort.not_run:
        return "the run did not reach every row"
    if effort.errors > _MOST_ERRORS * (effort.errors + calibration.all.rows):
        return f"the judge gave no usable verdict on more than {_MOST_ERRORS:.0%} of the rows"
    return None if calibration.certify.rows else "no row of the part to certify on was graded"


def keep(client: HomeClient, calibration: Calibration, fingerprint: Fingerprint, pairs: Sequence[Pair]) -> Calibration:
    """A partial measurement never takes the place of a whole one."""
    uses, reason = count_use(client, calibration.judge, pairs), _unfit(calibration)
    certification = {} if reason else calibration.certification
    calibration = calibration.model_copy(
        update={"certify_uses": uses, "kept": not reason, "not_kept_because": reason, "certification": certification}
    )
    if calibration.effort and not reason:
        run = calibration.effort.run
        body = {
            "suite": calibration.suite,
            "judge": calibration.judge,
            "fingerprint": fingerprint,
            "measured": measurement(calibration, run, pairs),
            "report": calibration.model_copy(
                update={"disagreements": calibration.disagreements[:_KEPT_DISAGREEMENTS]}
            ).model_dump(),
        }
        client.perform(KeepDocument(id=run, kind="calibration", key=fingerprint.key, body=to_json(body).decode()))
    return calibration
