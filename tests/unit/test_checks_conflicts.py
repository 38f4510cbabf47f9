"""Requirements that cannot all hold, and checks on a step that cannot give them what they need."""

from pathlib import Path

import pytest

from redraft.contracts.conflicts import case_conflict
from redraft.contracts.consistency import suite_problems
from redraft.contracts.errors import BadInput
from redraft.contracts.suite import Suite
from redraft.readers.suite import build_suite
from tests.checks import check, faults

STEPS = [{"id": name, "kind": "recorded", "field": name} for name in ("plan", "reply")]


def keys(kind, **more):
    return {"kind": kind, **more}


def load(*checks):
    named = [{"id": f"c{number}", **each} for number, each in enumerate(checks)]
    return build_suite({"name": "s", "steps": STEPS, "checks": named}, Path())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (keys("word_count", min=100), keys("word_count", max=50, step="reply")),
        (keys("word_count", max=50, negate=True), keys("word_count", max=50)),
        (keys("word_count", min=10, negate=True), keys("word_count", min=12)),
        (keys("contains", value="Kind regards"), keys("contains", value="REGARDS", ignore_case=True, negate=True)),
        (keys("contains", value="one two three"), keys("word_count", max=2)),
        (keys("starts_with", value="Dear"), keys("starts_with", value="Hi")),
        (keys("equals", value="yes", field="a"), keys("equals", value="no", field="$.a")),
        (keys("equals", value="yes"), keys("contains", value="no")),
        (keys("number", value=5, tolerance=1), keys("number", min=7)),
        (keys("regex", pattern="a+"), keys("regex", pattern="a+", negate=True, failure="wrong_result")),
        (keys("tools_required", tools=["a", "b"]), keys("tools_forbidden", tools="b")),
        (keys("tools_ordered", tools=["a", "b"]), keys("tool_count", max=1)),
    ],
)
def test_a_suite_that_no_output_can_pass_is_refused(one, other):
    with pytest.raises(BadInput, match=r"checks\[1\]: no output can pass: .*'c1'.*'c0'"):
        load(one, other)
    for apart in ({"soft": True}, {"step": "plan"}, {"field": "other"}):
        assert len(load(one | apart, other).suite.checks) == 2


@pytest.mark.parametrize(
    ("one", "other", "witness"),
    [
        (keys("word_count", min=2), keys("word_count", max=2), "a b"),
        (keys("word_count", min=2, max=3, negate=True), keys("word_count", min=3), "a b c d"),
        (keys("word_count", max=1), keys("character_count", min=5), "abcde"),
        (keys("contains", value=["a", "b"]), keys("contains", value="a", negate=True), "b"),
        (keys("contains", value="a", ignore_case=True), keys("contains", value="a", negate=True), "A"),
        (keys("contains", value="cats"), keys("contains", value="cat", whole_words=True, negate=True), "cats"),
        (keys("starts_with", value="Dear"), keys("starts_with", value="Dear Al"), "Dear Al"),
        (keys("starts_with", value="yes"), keys("equals", value="yes", negate=True), "yes!"),
        (keys("number", value=1, pick="first"), keys("number", value=2, pick="last"), "1 2"),
    ],
)
def test_requirements_that_some_output_meets_are_no_conflict(one, other, witness):
    assert [faults(each, witness) for each in load(one, other).suite.checks] == [[], []]


def test_a_negated_bound_that_every_count_meets_is_refused():
    with pytest.raises(BadInput, match="can never pass"):
        load(keys("word_count", min=0, negate=True))


@pytest.mark.parametrize("kind", ["word_count", "number"])
@pytest.mark.parametrize("negate", [False, True])
def test_crossed_bounds_from_the_case_are_a_conflict(kind, negate):
    (fault,) = faults(check(kind, min="{{ case.n }}", max=5, negate=negate, scope="artifact"), "7", {"n": "9"})
    assert (fault.failure, fault.scope) == ("contract_conflict", "human")


def test_values_from_the_case_conflict_across_checks():
    long, short = load(keys("word_count", min="{{ case.n }}"), keys("word_count", max=5)).suite.checks
    why = case_conflict(long, [long, short], "reply", {"case": {"n": 6}})
    assert why == "'c0' needs at least 6 words, and 'c1' needs at most 5 words"
    assert case_conflict(long, [long, short], "reply", {"case": {"n": 5}}) is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (keys("tools_forbidden", tools="pay"), "'reply' is a model step, which calls no tools"),
        (keys("tools_forbidden", tools=["pai"], step="agent"), "Did you mean 'pay'?"),
        (keys("tool_arguments_valid", step="log"), "`schemas` must name"),
        (keys("tools_required", tools=["pay", "{{ case.tool }}"], step="agent"), None),
        (keys("tools_required", tools="anything", step="log"), None),
    ],
)
def test_a_trajectory_check_needs_a_step_with_those_tools(given, message):
    steps = [
        {"id": "log", "kind": "recorded", "field": "log"},
        {"id": "agent", "kind": "agent", "model": "m", "prompt": "Go", "tools": ["app:pay"]},
        {"id": "reply", "kind": "model", "model": "m", "prompt": "Go"},
    ]
    suite = Suite.model_validate(
        {
            "name": "s",
            "models": {"m": {"provider": "local", "model": "m"}},
            "steps": steps,
            "checks": [{"id": "c", **given}],
        }
    )
    problems = [problem.message for problem in suite_problems(suite)]
    assert [message in problem for problem in problems] == ([True] if message else [])
