"""`cost` and `latency` checks judge what an output took when it was made, or say that it is not known."""

import json

from tests.project import REPLY

COST = {"id": "cheap", "kind": "cost", "max": 1}


def test_a_step_that_is_not_metered_is_an_error(project):
    project.write("metering_app.py", "def own(step): return 'x'\ndef asks(step): return step.ask('writer', 'Hi')\n")
    steps = [
        {"id": "declared", "kind": "python", "function": "metering_app:own", "cost": 0},
        {"id": "asks", "kind": "python", "function": "metering_app:asks"},
        {"id": "own", "kind": "python", "function": "metering_app:own"},
    ]
    project.suite(steps=steps, checks=[COST | {"id": step["id"], "step": step["id"]} for step in steps])
    project.run(status=3)
    assert "check 'own': the step's calls were not metered: its function asks no model" in json.dumps(project.trial())


def test_a_replayed_output_is_neither_free_nor_instant(project):
    checks = [COST | {"max": 0}, {"id": "quick", "kind": "latency", "max": 0}]
    project.suite(steps=[REPLY], checks=checks, mode="grade")

    def observed(*flags):
        summary = project.run(*flags)
        findings = project.story()["rounds"][0]["evaluation"]["findings"]
        return summary["spend"]["calls"], [finding["observed"] for finding in findings]

    calls, figures = observed()
    assert (calls, len(figures)) == (1, 2)
    assert observed("--cache") == observed("--cache") == observed("--from", "last") == (0, figures)
