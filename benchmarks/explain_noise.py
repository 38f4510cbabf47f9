"""How often `explain` names something in data that has nothing in it, and how often it finds what was planted.

Run it as `python -m benchmarks.explain_noise`. A made-up run has ten fields, eight tools and two soft checks, and 30%
of its trials fail a held-out check. Where cases come in clusters, those of one cluster mostly fail together.
"""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from redraft.contracts.candidate import Case
from redraft.contracts.findings import Finding
from redraft.contracts.money import Budget
from redraft.contracts.records import RunSpec
from redraft.experiments.explain.contrasts import excesses, rises, tallies_of
from redraft.experiments.explain.grouping import Grouping
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.report import Selection
from redraft.experiments.explain.trials import Call, Defect, GradedTrial

SPEC = RunSpec(
    suite={"name": "noise", "steps": [{"id": "reply", "kind": "recorded", "field": "answer"}]},
    suite_file=None,
    folder=".",
    file_hashes={},
    contract_version="",
    steps_version="",
    prices={},
    budget=Budget(),
)
_CHECKS = 6


class Named(NamedTuple):
    """Whether one explanation named each kind of thing, or the share of several that did."""

    field: float
    sign: float
    rise: float


@dataclass
class World:
    units: int
    size: int = 1
    """The cases in a cluster. They share their fields and their tool calls."""
    is_paired: bool = True
    is_planted: bool = False
    """Whether, in the later run, the cases with one value of one field, a fifth of all, fail one more check."""

    def _trials(self, run: str, draw: random.Random, seed: int) -> list[GradedTrial]:
        trials, of_cases = [], random.Random(f"{seed} {'' if self.is_paired else run}")
        for unit in range(self.units):
            fields: dict[str, Any] = {f"f{n}": of_cases.randrange(5) for n in range(8)}
            fields |= {"amount": of_cases.random(), "question": "x" * of_cases.randrange(200)}
            calls = tuple(Call(f"tool{n}", draw.random() < 0.1) for n in range(8) if draw.random() < 0.4)
            soft, shared = tuple(name for name in ("brief", "warm") if draw.random() < 0.3), draw.random()
            for member in range(self.size):
                case = Case(id=f"{'' if self.is_paired else run}{unit}-{member}", fields=fields)
                trial = GradedTrial(run, len(trials), case, 1, case.id.partition("-")[0], 1, None, None, False, calls)
                luck = shared if draw.random() < 0.8 else draw.random()
                is_planted = self.is_planted and run == "after" and fields["f0"] == 0
                check = "planted" if is_planted else f"check{int(luck / 0.3 * _CHECKS)}" if luck < 0.3 else None
                trial.state, trial.soft_failures = "failed" if check else "passed", soft
                if check:
                    keys = {
                        "candidate": "",
                        "contract": "",
                        "failure": "wrong_result",
                        "scope": "step",
                        "step": "reply",
                    }
                    trial.defects = [Defect(Finding.model_validate({"check": check, **keys}), True)]
                trials.append(trial)
        return trials

    def explain(self, seed: int) -> Named:
        draw = random.Random(seed)
        before, after = (self._trials(run, draw, seed) for run in ("before", "after"))
        reader = cast(Any, None)  # Nothing that is used here reads the ledger.
        population = Population(reader, Selection(run="after"), {"after": SPEC}, after, before, after, "before", [])
        grouping = Grouping(population)
        failed, passed = ([trial for trial in after if trial.state == state] for state in ("failed", "passed"))
        fields = excesses(*(tallies_of(side, grouping.fields.__getitem__) for side in (failed, passed)))
        causes = grouping.causes
        changes = rises(population, [(set(cause.trials), cause.unknown) for cause in causes])
        return Named(
            bool(fields),
            any(", where " in cause.name for cause in causes),
            any(each.change != "no_rise_shown" for each in changes),
        )

    def shares(self, runs: int) -> Named:
        return Named(*(sum(column) / runs for column in zip(*map(self.explain, range(runs)), strict=True)))


WORLDS = {
    "200 cases, the same in both runs": World(200),
    "200 cases, different in each run": World(200, is_paired=False),
    "50 clusters of 4": World(50, 4),
    "1,000 cases, different in each run": World(1000, is_paired=False),
    "200 cases, of which a fifth newly fail": World(200, is_planted=True),
}

if __name__ == "__main__":
    print("| Runs | A field is named | A cause is divided | A cause has risen |")
    for name, world in WORLDS.items():
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in world.shares(300))} |", flush=True)
