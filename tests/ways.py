"""Every way to run a suite, behind one interface, for the table in `tests/integration/test_every_ending.py`."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import chdir

import pytest

import redraft
from redraft.contracts.errors import BadInput
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import StopRun
from tests.project import SIGNED, judge, wait_until
from tests.stand_in import Say, all_pass

# For each case, the model's first reply, its reply to a repair, and the outcome after repairs.
CASES = {
    "easy": ("right Regards", None, "accepted"),
    "wrong": ("wrong Regards", None, "rejected"),
    "mended": ("Hi", "right Regards", "accepted"),
    "mended-wrong": ("Hi", "wrong Regards", "rejected"),
    "stuck": ("Hi", "Ho", "stopped"),
}
HOLDOUT = {"checks": [{"id": "gold", "kind": "contains", "value": "right"}]}
# Every call is billed for 100 tokens of output, and so costs $0.001 and holds hardly more.
PRICE, USAGE = {"input": 0, "output": 10}, {"prompt_tokens": 10, "completion_tokens": 100}
ONE_CALL_USD = 0.001


class Refused(Exception):
    """A command exited with status 2."""


def healthy(seen):
    if seen.model == "grader":
        return Say(all_pass(seen), usage=USAGE)
    first, repaired, _ = CASES[seen.text.partition("<<")[2].partition(">>")[0]]
    return Say(repaired if seen.is_repair else first, usage=USAGE)


class Plain:
    """`redraft run`. With `has_earlier`, a way begins after one earlier run of its suite, which repaired nothing."""

    kinds = frozenset({"run"})
    """The kinds of run that it makes."""
    cases = tuple(CASES)
    """Those that it has trials of."""
    copies = 1
    """How many times each case is in the suite."""
    flags = ()
    needs_earlier = False
    """Whether it goes on from the earlier run, and so always has one."""

    def __init__(self, project, price=PRICE, has_earlier=False):
        self.project, self.provider, self.price = project, project.provider, price
        self.answer_with(healthy)
        self.write_suite()
        self.earlier = ""
        if has_earlier or self.needs_earlier:
            self.earlier = self.type("run", "suite.yaml", "--no-repair", "--inline", "--json").json["run"]
        self.provider.requests.clear()
        self.prepare()

    def write_suite(self, **keys):
        rows = [{"id": case + "+" * n, "question": f"<<{case}>> {n}"} for case in CASES for n in range(self.copies)]
        model = {"price": self.price}
        self.project.suite(rows, model, model, checks=[SIGNED], holdout=HOLDOUT, stop={"rounds": 2}, **keys)

    def answer_with(self, script):
        self.provider.scripts = {"writer": script, "grader": script}

    def type(self, *words):
        with chdir(self.project.folder):
            typed = self.project.type(*words)
        if typed.status == 2:
            raise Refused(" ".join(typed.err.split()))
        return typed

    def prepare(self):
        pass

    def start(self, *flags):
        """Returns the exit status."""
        return self.type("run", "suite.yaml", *self.flags, *flags).status

    def resume(self, *flags):
        return self.type("resume", self.run, *flags).status

    def start_and_stop(self):
        """Asks the run to stop at once, when its first call reaches the model. Returns the exit status."""
        has_ended = threading.Event()

        async def never_answer(seen):
            if seen is self.provider.requests[0]:
                await asyncio.to_thread(self.ask_to_stop)
            while not has_ended.is_set():  # noqa: ASYNC110 (it is set from another thread)
                await asyncio.sleep(0.01)
            return healthy(seen)

        self.answer_with(never_answer)
        try:
            return self.start()
        finally:
            has_ended.set()
            self.answer_with(healthy)

    def ask_to_stop(self):
        with HomeClient() as client:
            for run in self.runs():
                if run["status"] == "running":
                    client.perform(StopRun(run=run["id"], grace=0))

    def rows(self, query):
        """`own` stands for the runs that this way made."""
        own = "WITH own AS (FROM runs WHERE suite = $suite AND id != $earlier)"
        with HomeClient() as client:
            return client.rows(f"{own} {query}", {"suite": self.project.name, "earlier": self.earlier})

    def runs(self):
        return self.rows("SELECT id, kind, status, stop_code FROM own ORDER BY created_at")

    @property
    def run(self):
        return self.runs()[0]["id"]

    def stop_codes(self):
        return {run["stop_code"] for run in self.runs()} - {None}

    def outcomes(self):
        rows = self.rows("SELECT kind, case_id, outcome FROM trials JOIN own ON id = run")
        return Counter(tuple(row.values()) for row in rows)

    def spent_usd(self):
        return self.rows("SELECT coalesce(sum(nanousd), 0) / 1e9 AS usd FROM charges JOIN own ON id = run")[0]["usd"]

    def requests_of_trials(self):
        return list(self.provider.requests)

    def copies_of(self, case):
        return {case + "+" * n for n in range(self.copies)}

    def expected_outcomes(self):
        return {case: CASES[case][2] for case in self.cases}

    def expected_accepted(self):
        return Counter(self.expected_outcomes().values())["accepted"]

    def accepted(self):
        """How many right answers its report gives."""
        return self.type("report", self.run, "--json").json["pass_rate"]["k"]

    def exported(self, run=None):
        lines = self.type("export", run or self.run).out.splitlines()
        return {trial["case"]: trial for trial in map(json.loads, lines)}


class Matrix(Plain):
    def prepare(self):
        self.write_suite(matrix={"models.writer.temperature": [0, 1]})


class Batch(Plain):
    flags = ("--batch",)

    def start_and_stop(self):
        batches, fate = self.provider.batches, self.provider.batches.fate
        batches.fate, batches.after_creation = lambda _: None, lambda _: asyncio.to_thread(self.ask_to_stop)
        try:
            return self.start()
        finally:
            batches.fate, batches.after_creation = fate, None


class Pool(Plain):
    """It starts on a real work pool. A resume goes on in the command's own process."""

    name = "every-ending"
    flags = ("--pool", name, "--workers", 1)

    def start(self, *flags):
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("REDRAFT_INLINE", raising=False)
            return super().start(*flags)


class Live(Plain):
    kinds = frozenset({"live"})

    def start(self, *flags):
        """A service has no flags: its budget is in its suite, and anything else is given as an option."""
        options = {flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
        if "budget" in options:
            self.write_suite(budget={"run": options.pop("budget")})
        try:
            with redraft.Loop(self.project.folder / "suite.yaml", **options) as loop:
                self.results = [loop.run({"id": case, "question": f"<<{case}>>"}) for case in CASES]
        except BadInput as error:
            raise Refused(str(error)) from None

    def start_and_stop(self):
        with redraft.Loop(self.project.folder / "suite.yaml") as loop:
            loop.run({"question": "<<easy>>"})
            wait_until(self.runs)
            self.ask_to_stop()
            wait_until(lambda: self.runs()[0]["status"] == "finished")
            assert loop.run({"question": "<<easy>>"}).run != self.run


class Study(Plain):
    kinds = frozenset({"study", "study_scores"})
    command, flags = "study", ("--arms", "targeted", "blind_retry", "--cap-tokens", 10_000)

    def start(self, *flags):
        budget = () if "--budget" in flags else ("--budget-tokens", 1_000_000)
        self.typed = self.type(self.command, "suite.yaml", *self.flags, *budget, *flags, "--json")
        return self.typed.status

    def resume(self, *flags):
        self.typed = self.type(self.command, "--resume", self.run, *flags, "--json")
        return self.typed.status

    def expected_outcomes(self):
        """Its first run holds the first attempts."""
        return {case: "accepted" if case == "easy" else "rejected" for case in CASES}

    def expected_accepted(self):
        return {"no_repair": 1, "blind_retry": 1, "targeted": 2}

    def accepted(self):
        return {arm["name"]: arm["accepted"] for arm in self.typed.json["arms"]}


class Tune(Study):
    kinds = frozenset({"tune", "study_scores"})
    command, flags, copies = "tune", (), 4

    def expected_accepted(self):
        """Of the cases that confirm its choice."""
        spec = json.loads(self.rows("SELECT spec::VARCHAR AS spec FROM own ORDER BY created_at")[0]["spec"])
        cases = Counter(case.rstrip("+") for case in json.loads(spec["group"]["plan"])["confirm"])
        return {"no_repair": cases["easy"], "current": cases["easy"] + cases["mended"]}

    def accepted(self):
        return {name: self.typed.json["arms"][name]["accepted"] for name in ("no_repair", "current")}


class Improve(Study):
    """The rewriting model proposes a text that changes no answer, so the first run decides."""

    kinds = frozenset({"improve", "advice", "rewritten"})
    command, flags, copies = "improve", ("--model", "grader", "--generations", 1), 4

    def answer_with(self, script):
        rewritten = Say("```\nPlease answer: {{ case.question }}\n```", usage=USAGE)
        self.provider.scripts = {"writer": script, "grader": lambda _: rewritten}

    def requests_of_trials(self):
        """The rewriting model is meant to see the held-out results of development cases."""
        return self.provider.asked("writer")

    def expected_outcomes(self):
        return Plain.expected_outcomes(self)

    def expected_accepted(self):
        return "no_gain_shown"

    def accepted(self):
        return self.typed.json["conclusion"]

    def stop_codes(self):
        """A resume leaves the runs of a search as they are, once that has ended."""
        return {run["stop_code"] for run in self.runs()[:1]} - {None}


class Recheck(Plain):
    """`redraft run --from`, with a judge that the earlier run did not have."""

    kinds = frozenset({"recheck"})
    needs_earlier = True

    def prepare(self):
        self.write_suite(judges=[judge()])
        self.flags = ("--from", self.earlier)


class Repair(Plain):
    kinds = frozenset({"repair"})
    needs_earlier = True
    cases = ("mended", "mended-wrong", "stuck")

    def start(self, *flags):
        return self.type("repair", self.earlier, *flags).status


class Review(Repair):
    """A reviewer has asked for a repair of each failure."""

    kinds = frozenset({"review"})

    def prepare(self):
        for case in self.cases:
            self.type("review", self.earlier, case, "--repair", "step", "--later", "--reviewer", "Ada")

    def start(self, *flags):
        return self.type("resume", self.earlier, "--reviewed", *flags).status

    resume = start
