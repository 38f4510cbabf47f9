"""Transcripts, the reading of a model's answers, and how seldom `explain` names noise."""

import pytest

from benchmarks.explain_noise import World
from redraft.experiments.explain.questions import causes_in, reading_in
from redraft.experiments.explain.transcripts import Line, Transcript

SHORT = Transcript(
    [Line("User", "Can I\u2019ve a refund?"), Line("Call", 'refund({"order": 7})'), Line("Output a", "42")]
)


@pytest.mark.parametrize("world", [World(60, is_paired=False), World(20, 4)])
def test_random_runs_seldom_have_a_field_a_sign_or_a_rise(world):
    assert max(world.shares(40)) <= 0.05


def test_a_planted_failure_is_found_in_its_field_and_has_risen():
    found = World(200, is_planted=True).shares(3)
    assert (found.field, found.rise) == (1, 1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ('Fault: 2\nQuote: "can I\'ve a  REFUND"', 1),
        ("**Fault:** 1. Gives up\n**Quote:** `refund({order: 7})`", 0),
        ('1\nQuote: The user says "a refund?" there.', 0),
        ("2\nQuote: Can I've a ... refund", 1),
        ("Fault: 1\nQuote: 42", 0),
        ("Fault: 1\nQuote: refund", None),
        ("Fault: 1\nQuote: Output a:", None),
        ("Fault: 1\nQuote: refund({order: 7}) … Can I've a", None),
        ("Fault: 1\nQuote: refund({order: 8})", None),
        ("Fault: 1", None),
        ("1. Gives up too soon: it does.\nQuote: a refund?", 1),
        ("1. Something else\nQuote: a refund?", None),
        ("1. Fault: None of these\n2. Quote: a refund?", None),
        ("Fault: 3\nQuote: Can I've a refund", None),
        ("Fault: 0\nQuote: Can I've a refund", None),
    ],
)
def test_an_assignment_needs_a_listed_cause_and_a_real_quote(answer, cause):
    assert reading_in(answer, causes_in("1. Gives up\n2. Gives up too soon"), SHORT).cause == cause


def test_causes_are_read_from_the_lists_that_models_write():
    answer = "Kinds:\n1. **Gives up**: It stops.\n   - Example: one\n"
    answer += "2) Wrong total - It adds badly.\n- gives up: again\n3. Rude"
    assert causes_in(answer) == [("Gives up", "It stops"), ("Wrong total", "It adds badly"), ("Rude", "")]


@pytest.mark.parametrize("size", [400, 1000, 4000, 20_000])
def test_a_shortened_transcript_fits_and_keeps_its_opening_and_its_end(size):
    middle = [Line("Assistant", "talk " * 80), Line("Call", "look()"), Line("Result", "row " * 300, 0.4)] * 40
    transcript = Transcript([Line("User", "Cancel my trip.", 2), *middle, Line("Assistant", "so " * 900 + "Done.", 2)])
    shown = transcript.within(size)
    assert size / 2 < len(shown) <= size
    assert (shown.startswith("User: Cancel my trip."), shown.endswith("Done."), "…" in shown) == (True, True, True)
    assert ("Left out: " in shown) == (size < 20_000)
