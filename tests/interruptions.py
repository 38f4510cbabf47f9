"""Holding a run's calls in flight, so that a test can interrupt it, and checking that nothing was lost."""

import asyncio
from collections import Counter

from tests.project import SIGNED, judge, wait_until
from tests.stand_in import all_pass

CASES, IN_FLIGHT = 24, 4


class HeldCalls:
    """Lets a number of calls through, and keeps the others waiting until it is opened."""

    def __init__(self, project, through):
        self.provider, self.left = project.provider, through
        self.provider.scripts = {"writer": self.answer, "grader": self.answer}
        project.suite(CASES, checks=[SIGNED], judges=[judge()])

    async def answer(self, seen):
        while self.left <= 0:  # noqa: ASYNC110 (it is opened from another thread)
            await asyncio.sleep(0.01)
        self.left -= 1
        if seen.model == "grader":
            return all_pass(seen)
        return seen.messages[0]["content"] + " Regards" * (seen.is_repair or "1?" not in seen.text)

    def wait_until_full(self):
        wait_until(lambda: self.left <= 0 and self.provider.in_flight == IN_FLIGHT)

    def open(self):
        self.left = 10**9
        wait_until(lambda: not self.provider.in_flight)

    def paid_again(self):
        return sum(count - 1 for count in Counter(seen.text for seen in self.provider.requests).values())


def assert_whole(summary, held):
    """Every request is in the ledger, and only those that were lost were sent twice."""
    assert (summary["status"], summary["outcomes"]["accepted"], summary["repairs"]["regenerate"]) == (
        "finished",
        CASES,
        3,
    )
    assert summary["spend"]["calls"] == len(held.provider.requests)
    assert summary["spend"]["uncertain_calls"] == held.paid_again() <= IN_FLIGHT
    assert summary["spend"]["usd"] - summary["spend"]["uncertain_usd"] <= held.provider.billed_usd + 1e-9
    assert summary["spend"]["usd"] >= held.provider.billed_usd - 1e-9
    assert summary["spend"]["held_usd"] == 0
