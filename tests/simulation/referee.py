"""The rules of the loop, checked against each decision from the trial's history alone."""

from dataclasses import dataclass, replace

from redraft.contracts.trial import Blocked, Drafted, Evaluate, Evaluated, Finish, HeldOut, HoldOut, Repair

STEPS = ("passages", "outline", "reply")
# For each failure class: its scope, its attempts, the step that is repaired, and by what.
ROUTES = {
    "wrong_result": ("artifact", 2, "reply", "regenerate"),
    "tone_mismatch": ("artifact", 1, "reply", "regenerate"),
    "tool_misuse": ("step", 2, "reply", "rerun_step"),
    "instruction_drift": ("plan", 1, "outline", "replan"),
    "unsupported_claim": ("retrieval", 3, "passages", "re_retrieve"),
    "policy_violation": ("human", 0, None, None),
}


@dataclass(frozen=True)
class Referee:
    """Immutable, so that it can be kept with a checkpoint and taken up again with it."""

    stop: object
    trial_cap: int | None
    drafts: tuple = ()
    evaluations: tuple = ()
    """One for each round. None where the round repeated an earlier candidate."""
    attempts: tuple = ()
    """A failure class for each attempt that was made or forfeited."""
    repairing: frozenset = frozenset()
    repair: str | None = None
    afresh: bool = False
    nothing_new: bool = False
    spent: int = 0

    def after(self, event, state, action):
        if isinstance(event, Blocked):
            assert action.outcome == {"budget": "stopped", "error": "error"}[event.cause]
            return self
        if isinstance(event, HeldOut):
            assert isinstance(action, Finish), "a held-out result starts no repair"
            assert action.outcome == ("rejected" if event.evaluation.findings else "accepted")
            return self
        now = replace(self, spent=self.spent + event.cost_nanousd)
        if isinstance(event, Evaluated):
            return replace(now, evaluations=(*self.evaluations, event.evaluation))._decided(state, action)
        assert isinstance(event, Drafted)
        now = replace(now, drafts=(*self.drafts, event.candidate))
        assert state.round == len(now.drafts) <= self.stop.rounds
        if event.candidate not in self.drafts:
            assert isinstance(action, Evaluate)
            return now
        return replace(now, evaluations=(*self.evaluations, None))._repeated()._decided(state, action)

    def _repeated(self):
        if self.repair == "regenerate":
            return replace(self, afresh=True)
        if self.repair == "re_retrieve":
            return replace(self, nothing_new=True, attempts=self.attempts[: -len(self.repairing)])
        forfeited = [failure for failure in self.repairing for _ in range(ROUTES[failure][1])]
        return replace(self, attempts=(*self.attempts, *forfeited))

    def _route(self, finding):
        """The step that is repaired now, and by what."""
        step, repair = ROUTES[finding.failure][2:]
        if repair == "regenerate" or (repair == "re_retrieve" and self.nothing_new):
            return "reply", "rerun_step" if self.afresh else "regenerate"
        return step, repair

    def _stalled(self):
        reference, stalled = None, 0
        for evaluation in self.evaluations:
            valid = evaluation and evaluation.valid
            if valid and (reference is None or evaluation.score >= reference + self.stop.min_gain):
                reference, stalled = evaluation.score, 0
            elif reference is not None:
                stalled += 1
        return stalled

    def _has_attempts(self, finding):
        return self.attempts.count(finding.failure) < ROUTES[finding.failure][1]

    def _decided(self, state, action):
        evaluated = [evaluation for evaluation in self.evaluations if evaluation]
        if valid := [evaluation for evaluation in evaluated if evaluation.valid]:
            best = max(valid, key=lambda evaluation: evaluation.score)
            assert state.best.evaluation == best, "the best valid candidate is kept, not the last"
            if best.score >= self.stop.target:
                assert isinstance(action, HoldOut)
                return self
            findings = list(filter(self._has_attempts, best.findings))
            if not findings or self._stalled() >= self.stop.patience:
                assert (action.outcome, action.reason) == ("stopped", "plateau")
                return self
            return self._repaired(findings, action)
        hard = [finding for finding in evaluated[-1].findings if not finding.soft]
        findings = list(filter(self._has_attempts, hard))
        # Every finding here is about the artifact, which any repair further upstream replaces.
        replaced = any(self._route(finding)[0] != STEPS[-1] for finding in findings)
        if any(finding.scope == "human" for finding in hard) or (findings != hard and not replaced):
            assert action.outcome == "escalated"
            return self
        return self._repaired(findings, action)

    def _repaired(self, findings, action):
        if len(self.drafts) == self.stop.rounds:
            assert (action.outcome, action.reason) == ("stopped", "rounds")
            return self
        if self.spent and self.trial_cap is not None and self.spent >= self.trial_cap:
            assert (action.outcome, action.reason) == ("stopped", "budget")
            return self
        step = min((self._route(finding)[0] for finding in findings), key=STEPS.index)
        answered = [finding for finding in findings if self._route(finding)[0] == step]
        assert isinstance(action, Repair)
        assert (action.step, list(action.findings)) == (step, answered), "the most upstream step is repaired"
        assert action.repair in {self._route(finding)[1] for finding in answered}
        failures = frozenset(finding.failure for finding in answered)
        attempts = (*self.attempts, *failures)
        return replace(self, attempts=attempts, repairing=failures, repair=action.repair, afresh=False)
