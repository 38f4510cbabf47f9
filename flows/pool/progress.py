"""Telling a watcher what other processes have done, from the rows that they wrote."""

import asyncio

from redraft.contracts.money import Amount
from redraft.contracts.trial import Finish, Repair
from redraft.contracts.watcher import Watcher
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import Lease
from redraft.ledger.reader import Row

_CALLS = """
    SELECT s.nanousd, s.tokens, s.created_at AS written FROM settlements s JOIN holds USING (run, call)
    WHERE run = $run AND s.created_at > $since::TIMESTAMP
        AND number = 1 AND state NOT IN ('released', 'cached') AND role != 'code'
    ORDER BY written
"""
_TRIALS = """
    SELECT case_id, outcome, reason, detail, updated_at AS written,
        if(outcome IS NULL AND (checkpoint ->> '$.action.do') = 'repair', checkpoint -> 'action', NULL) AS repair
    FROM trials WHERE run = $run AND updated_at > $since::TIMESTAMP ORDER BY written, seq
"""


class Progress:
    def __init__(self, client: HomeClient, lead: Lease, watcher: Watcher) -> None:
        self._client, self._run, self._watcher = client, lead.run, watcher
        (lease,) = client.rows("SELECT claimed_at FROM leases WHERE run = $run AND epoch = $epoch", lead.model_dump())
        self._read_to = dict.fromkeys((_CALLS, _TRIALS), lease["claimed_at"])

    async def unfinished(self) -> int:
        query = "SELECT count(*) AS n FROM trials WHERE run = $run AND outcome IS NULL"
        return int((await asyncio.to_thread(self._client.rows, query, {"run": self._run}))[0]["n"])

    async def _new(self, query: str) -> list[Row]:
        rows = await asyncio.to_thread(self._client.rows, query, {"run": self._run, "since": self._read_to[query]})
        if rows:
            self._read_to[query] = rows[-1]["written"]
        return rows

    async def tell(self) -> None:
        for call in await self._new(_CALLS):
            self._watcher.charged(Amount(call["nanousd"], call["tokens"]))
        for trial in await self._new(_TRIALS):
            if trial["outcome"]:
                finish = Finish(outcome=trial["outcome"], reason=trial["reason"], detail=trial["detail"])
                self._watcher.finished(trial["case_id"], finish)
            elif trial["repair"]:
                self._watcher.repairing(trial["case_id"], Repair.model_validate_json(trial["repair"]))
