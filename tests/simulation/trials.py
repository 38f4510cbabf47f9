"""A trial that does what the real controller says, with made-up outputs and verdicts."""

import random

import pytest

from redraft.contracts.controller import StaleReport, decide
from redraft.contracts.findings import Evaluation, Finding, Verdict
from redraft.contracts.records import Checkpoint, TrialUpdate
from redraft.contracts.trial import Blocked, Drafted, Evaluate, Evaluated, Finish, HeldOut, HoldOut
from tests.simulation.referee import ROUTES, STEPS

CONTRACT = "v1"
_REPAIRABLE = [failure for failure, route in ROUTES.items() if route[1]]


def _evaluation(candidate, hard, soft):
    """`soft` has the failure class of each soft check that failed, and None for each that passed."""
    checks = [(failure, False) for failure in hard] + [(failure, True) for failure in soft]
    about = {"candidate": candidate, "contract": CONTRACT}
    verdicts = [
        Verdict(check=f"check{number}", source="check", status="fail" if failure else "pass", soft=is_soft)
        for number, (failure, is_soft) in enumerate(checks)
    ]
    findings = [
        Finding(**about, check=f"check{number}", failure=failure, scope=ROUTES[failure][0], step="reply", soft=is_soft)
        for number, (failure, is_soft) in enumerate(checks)
        if failure
    ]
    return Evaluation(**about, verdicts=verdicts, findings=findings)


class Trial:
    def __init__(self, run, seq, policy, checkpoint, referee, seen):
        self.run, self.seq, self.policy = run, seq, policy
        self.checkpoint, self.referee = checkpoint, referee
        self.finish = None
        self.resumable = False
        self.asking = None
        """The reservation that is waiting for a grant."""
        self.flying = None
        """How the call that is in flight will end."""
        self.failures = 0
        self._seen = seen

    @property
    def key(self):
        return f"{self.run}/{self.seq}/{self.checkpoint.state.round}/{self.checkpoint.action.do}"

    def _event(self, cost):
        # Seeded by the key, so that a stored reply means the same when it is replayed.
        chance, state, action = random.Random(self.key), self.checkpoint.state, self.checkpoint.action
        if isinstance(action, HoldOut):
            hard = chance.choice([[], [], ["wrong_result"]])
            return HeldOut(evaluation=_evaluation(state.best.evaluation.candidate, hard, []))
        if isinstance(action, Evaluate):
            hard = chance.choices(list(ROUTES), [6, 2, 3, 2, 4, 1], k=chance.choice([0, 0, 1, 1, 2]))
            soft = [chance.choice(_REPAIRABLE) if chance.random() < 0.35 else None for _ in range(4)]
            return Evaluated(evaluation=_evaluation(state.awaiting, hard, soft), cost_nanousd=cost)
        repeats = state.seen and chance.random() < 0.15
        return Drafted(candidate=chance.choice(state.seen) if repeats else self.key, steps=STEPS, cost_nanousd=cost)

    def advance(self, cost):
        self.failures = 0
        self._tell(self._event(cost))

    def block(self, cause, resumable):
        self.resumable = resumable
        self._tell(Blocked(cause=cause, detail=""))

    def _tell(self, event):
        before = self.checkpoint.state
        state, action = decide(self.policy, before, event)
        assert decide(self.policy, before, event) == (state, action), "the controller is a pure function"
        self.referee = self.referee.after(event, state, action)
        if isinstance(event, Evaluated):
            with pytest.raises(StaleReport):
                decide(self.policy, state, event)
        if isinstance(action, Finish):
            self.finish = action
            self._seen[f"{action.outcome}: {action.reason}"] += 1
        elif action.do == "repair":
            self._seen[action.repair] += 1
        if not self.resumable:
            self.checkpoint = Checkpoint(state=state, action=action)

    def update(self):
        return TrialUpdate(seq=self.seq, checkpoint=self.checkpoint, finish=self.finish, resumable=self.resumable)
