"""What the ledger keeps of calibrations: the ones that later runs go by, and each use of the part to certify on."""

import json
import uuid
from collections.abc import Sequence

from pydantic_core import to_json

from redraft.analysis.calibration.report import Calibration, Pair, measurement
from redraft.contracts.base import digest
from redraft.contracts.standing import Fingerprint
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import KeepDocument

_MOST_ERRORS = 0.05
_KEPT_DISAGREEMENTS = 25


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
