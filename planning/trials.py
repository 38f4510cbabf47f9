"""Trials as the ledger has them, ready to go on."""

from collections.abc import Sequence

from redraft.contracts.money import Amount
from redraft.contracts.records import FROM_STORED_OUTPUTS
from redraft.engine.context import RunContext
from redraft.engine.state import Trial
from redraft.gateway.calls import TrialCalls
from redraft.ledger.reader import Reader
from redraft.ledger.recall import cached_replies, first_round_costs, stored_calls, stored_trials


def load_trials(reader: Reader, context: RunContext, seqs: Sequence[int]) -> list[Trial]:
    spec, lease = context.spec, context.gateway.lease
    stored = stored_calls(reader, lease.run, seqs) if lease.epoch > 1 else {}
    # A verdict on a stored output is not paid for, or risked, a second time.
    judges_of = spec.parent if spec.kind in FROM_STORED_OUTPUTS and not spec.options.cache else None
    cache = cached_replies(reader, lease.run, seqs, judges_of) if spec.options.cache or judges_of else {}
    prepaid = first_round_costs(reader, spec.parent) if spec.kind == "study" and spec.parent else {}
    trials = []
    for record in stored_trials(reader, lease.run, seqs):
        calls = TrialCalls(record.seq, record.case.id, record.trial, stored.get(record.seq, ()), cache)
        calls.prepaid = prepaid.get((record.case.id, record.trial), Amount())
        trials.append(Trial(context, record, calls))
    return trials
