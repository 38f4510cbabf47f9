"""The controller alone: known traces, and properties over random ones."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft.contracts.assessment import first_scope
from redraft.contracts.controller import Policy, StaleReport, decide
from redraft.contracts.findings import Evaluation, Finding, RepairNote, Verdict
from redraft.contracts.money import NANO
from redraft.contracts.routes import DEFAULT_ROUTES
from redraft.contracts.rules import Rule
from redraft.contracts.suite import Suite
from redraft.contracts.trial import (
    Blocked,
    Draft,
    Drafted,
    Evaluate,
    Evaluated,
    Finish,
    HeldOut,
    HoldOut,
    Repair,
    TrialState,
)

STEPS = [
    {"id": "passages", "kind": "search", "corpus": "c", "query": "q"},
    {"id": "outline", "kind": "model", "role": "plan", "model": "m", "prompt": "{{ passages }}"},
    {"id": "reply", "kind": "model", "model": "m", "prompt": "{{ outline }}"},
]


class Trial:
    def __init__(self, strategy="targeted", **keys):
        self.suite = Suite.model_validate({"name": "s", "steps": STEPS, **keys})
        self.policy = Policy.of(self.suite, "v1", strategy)
        self.state = TrialState()

    def tell(self, event):
        self.state, action = decide(self.policy, self.state, event)
        return action

    def evaluation(self, name, hard=(), score=1.0):
        def finding(failure, soft):
            scope = first_scope(self.suite, Rule(id="c"), "reply", failure)
            return Finding(
                candidate=name, contract="v1", check="c", failure=failure, scope=scope, step="reply", soft=soft
            )

        findings = [finding(failure, False) for failure in hard] + [finding("wrong_result", True)] * (score < 1)
        verdict = Verdict(check="c", source="check", status="fail", soft=True, credit=score)
        return Evaluation(candidate=name, contract="v1", verdicts=[verdict], findings=findings)

    def round(self, name, hard=(), score=1.0, cost=0):
        action = self.tell(Drafted(candidate=name, steps=list(self.suite.graph.order), cost_nanousd=cost * NANO))
        return (
            self.tell(Evaluated(evaluation=self.evaluation(name, hard, score)))
            if isinstance(action, Evaluate)
            else action
        )

    @property
    def kept(self):
        return self.state.best.evaluation.candidate


def said(action):
    match action:
        case Repair():
            return f"{action.repair} {action.step}"
        case Finish():
            return f"{action.outcome} {action.reason}"
    return action.do


def test_the_known_trace():
    trial = Trial(budget={"trial": 12}, stop={"patience": 2, "min_gain": 0.02, "target": 0.9})
    actions = [
        trial.round("a", score=0.70, cost=3),
        trial.round("b", score=0.71, cost=3),
        trial.round("c", ["schema_violation"], score=0.95, cost=3),
    ]
    assert list(map(said, actions)) == ["regenerate reply", "regenerate reply", "stopped plateau"]
    assert (trial.kept, trial.state.spent_nanousd) == ("b", 9 * NANO)


def test_small_gains_add_up_against_the_reference():
    trial = Trial(stop={"target": 0.9, "rounds": 9}, routes={"wrong_result": {"attempts": 9}})
    actions = [trial.round(str(score), score=score) for score in (0.70, 0.71, 0.72, 0.73, 0.735)]
    assert list(map(said, actions)) == ["regenerate reply"] * 4 + ["stopped plateau"]


def test_patience_does_not_apply_until_a_candidate_is_valid():
    trial = Trial(stop={"patience": 1, "rounds": 4}, routes={"wrong_result": {"attempts": 9}})
    assert [said(trial.round(name, ["wrong_result"])) for name in "abcd"] == ["regenerate reply"] * 3 + [
        "stopped rounds"
    ]


@pytest.mark.parametrize(
    ("on_plateau", "expected"),
    [
        ("stop", "stopped plateau"),
        ("accept", "hold_out"),
        ("escalate", "escalated plateau"),
        ("replan", "replan outline"),
    ],
)
def test_what_follows_a_plateau(on_plateau, expected):
    trial = Trial(stop={"target": 0.9, "patience": 1, "on_plateau": on_plateau})
    trial.round("a", score=0.5)
    assert said(trial.round("b", score=0.4)) == expected
    assert trial.kept == "a"


@pytest.mark.parametrize(
    ("hard", "keys", "expected"),
    [
        (["wrong_result", "unsupported_claim", "instruction_drift"], {}, "re_retrieve passages"),
        (["wrong_result", "instruction_drift"], {}, "replan outline"),
        (["wrong_result", "tool_misuse"], {}, "rerun_step reply"),
        (["unsupported_claim", "policy_violation"], {}, "escalated human"),
        (["wrong_result"], {"routes": {"wrong_result": {"attempts": 0}}}, "escalated human"),
        (["wrong_result"], {"routes": {"wrong_result": {"attempts": 0, "then": "abstain"}}}, "abstained human"),
        (["wrong_result"], {"routes": {"wrong_result": {"attempts": 0, "then": {"scope": "plan"}}}}, "replan outline"),
        (["unsupported_claim"], {"steps": [STEPS[2] | {"prompt": "p"}]}, "regenerate reply"),
        (["unsupported_claim"], {"steps": [*STEPS[:2], STEPS[2] | {"repeatable": False}]}, "escalated unrepeatable"),
        (["wrong_result"], {"mode": "grade"}, "rejected failed"),
    ],
)
def test_the_first_repair(hard, keys, expected):
    assert said(Trial(**keys).round("a", hard)) == expected


def test_a_spent_budget_stops_the_trial():
    assert said(Trial(budget={"trial": 3}).round("a", ["wrong_result"], cost=3)) == "stopped budget"


def test_a_repeat_starts_afresh_and_another_moves_to_the_next_rung():
    trial = Trial(routes={"wrong_result": {"attempts": 4, "then": {"scope": "plan", "attempts": 2, "then": "abstain"}}})
    actions = [said(trial.round("a", ["wrong_result"])) for _ in range(4)]
    assert actions == ["regenerate reply", "rerun_step reply", "replan outline", "abstained exhausted"]


def test_an_evaluators_failure_changes_nothing_and_spends_nothing():
    trial = Trial()
    trial.round("a", ["wrong_result"])
    before = trial.state
    assert said(trial.tell(Blocked(cause="error", detail="down"))) == "error error"
    assert trial.state == before


@pytest.mark.parametrize(("strategy", "expected"), [("retry", "hold_out"), ("best_of", "draft")])
def test_blind_strategies_draft_again(strategy, expected):
    trial = Trial(strategy)
    assert [said(trial.round("a", ["policy_violation"])), said(trial.round("b"))] == ["draft", expected]


def test_a_repair_note_has_no_room_for_a_judges_prose():
    assert "explanation" not in RepairNote.model_fields


scopes = st.sampled_from(["artifact", "step", "plan", "retrieval", "human"])
endings = st.sampled_from(["escalate", "abstain"])
rungs = st.recursive(
    endings,
    lambda then: st.fixed_dictionaries({"scope": scopes, "attempts": st.integers(0, 3), "then": then}),
    max_leaves=3,
).filter(lambda route: isinstance(route, dict))
failures = st.sampled_from(sorted(DEFAULT_ROUTES))
stops = st.fixed_dictionaries(
    {
        "rounds": st.integers(1, 12),
        "target": st.sampled_from([0, 0.8, 1]),
        "min_gain": st.sampled_from([0, 0.1]),
        "patience": st.integers(1, 4),
        "on_plateau": st.sampled_from(["stop", "accept", "replan", "escalate"]),
    }
)
drafts = st.tuples(
    st.sampled_from("abcdefghij"), st.lists(failures, max_size=2), st.sampled_from([0, 0.3, 0.6, 0.9, 1])
)


@given(st.dictionaries(failures, rungs, max_size=4), stops, st.lists(drafts, min_size=13, max_size=13))
def test_any_trial_ends_within_its_caps_and_keeps_its_best_valid_candidate(routes, stop, coming):
    trial, action, repairs, valid = Trial(routes=routes, stop=stop), Draft(), Counter(), {}
    for name, hard, score in coming:
        if not isinstance(action, Draft | Repair):
            break
        if name not in trial.state.seen and not hard:
            valid[name] = score
        action = trial.round(name, hard, score)
        if isinstance(action, Repair) and action.reason != "a plateau":
            repairs.update({finding.failure for finding in action.findings})
        if valid:
            assert valid[trial.kept] == max(valid.values())
    assert isinstance(action, Finish | HoldOut)
    assert trial.state.round <= stop["rounds"]
    assert all(
        count <= sum(r.attempts for r in trial.suite.ladders[failure].rungs) for failure, count in repairs.items()
    )
    assert valid or isinstance(action, Finish)
    assert not isinstance(action, Finish) or action.outcome != "accepted"


@given(
    st.sampled_from(["candidate", "contract"]),
    st.text(max_size=3),
    st.booleans(),
    st.sampled_from([Evaluated, HeldOut]),
)
def test_a_report_on_another_candidate_or_contract_is_refused(field, other, in_a_finding, event):
    trial = Trial()
    trial.round("a") if event is HeldOut else trial.tell(Drafted(candidate="a", steps=["reply"]))
    report, change = trial.evaluation("a", ["wrong_result"]), {field: f"other {other}"}
    if in_a_finding:
        change = {"findings": (report.findings[0].model_copy(update=change),)}
    with pytest.raises(StaleReport):
        trial.tell(event(evaluation=report.model_copy(update=change)))
