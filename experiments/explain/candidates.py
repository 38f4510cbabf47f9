"""Finds simple checks that tell wrong answers from right ones among the development trials.

Only a few declarative kinds are tried. They read nothing but the output, and hold no pattern and no template: a tool's
name is an identifier, and a phrase is letters and spaces.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from redraft.analysis.differences import ALPHA
from redraft.contracts.candidate import StepOutput
from redraft.contracts.segments import words
from redraft.engine.checks.structured.differences import canonical
from redraft.experiments.explain.contrasts import LEAST_UNITS, excess_p, rate_among, unit_count
from redraft.experiments.explain.trials import GradedTrial, is_tool_name

Kind = Literal["soft", "forbidden", "required", "repeated", "calls", "words", "short", "phrase", "lacks"]

_ORDER: tuple[Kind, ...] = ("soft", "forbidden", "required", "repeated", "calls", "phrase", "lacks", "words", "short")
_CLAUSE = re.compile(r"(?<![\w'\u2019-])[^\W\d_]{1,30}(?: [^\W\d_]{1,30})*(?![\w'\u2019-])")
_LONGEST_PHRASE, _SHORTEST_WORD = 3, 5
_TEXT_READ = 6000
_MOST_CHOSEN, _TRIED_IN_A_ROUND = 4, 20
_STOPPING_COSTS = 2
"""A share of the right answers that is stopped counts this many times against a share of wrong ones that is caught."""


class Candidate(NamedTuple):
    kind: Kind
    subject: str = ""
    """The soft check, the tool or the phrase."""
    limit: int = 0

    @property
    def name(self) -> str:
        return {
            "soft": f"Make `{self.subject}` hard",
            "forbidden": f"Forbid `{self.subject}`",
            "required": f"Require `{self.subject}`",
            "repeated": "Forbid repeating a tool call",
            "calls": f"Allow at most {self.limit} calls to {f'`{self.subject}`' if self.subject else 'tools'}",
            "words": f"Allow at most {self.limit} words",
            "short": f"Require at least {self.limit} words",
            "phrase": f'Forbid the phrase "{self.subject}"',
            "lacks": f'Require the phrase "{self.subject}"',
        }[self.kind]

    def check(self) -> dict[str, Any]:
        """Its keys in a suite. A soft check has those that the suite gave it."""
        subject, slug = self.subject, re.sub(r"[^A-Za-z0-9]+", "_", self.subject).strip("_") or "phrase"
        phrase = {"kind": "contains", "value": subject, "ignore_case": True, "whole_words": True}
        tools = {"tools": [subject]} if subject else {}
        checks: dict[Kind, dict[str, Any]] = {
            "forbidden": {"id": f"no_{slug}", "kind": "tools_forbidden", **tools},
            "required": {"id": f"calls_{slug}", "kind": "tools_required", **tools},
            "repeated": {"id": "no_repeats", "kind": "tools_not_repeated"},
            "calls": {"id": f"few_{slug if subject else 'calls'}", "kind": "tool_count", **tools, "max": self.limit},
            "words": {"id": "not_too_long", "kind": "word_count", "max": self.limit},
            "short": {"id": "not_too_short", "kind": "word_count", "min": self.limit},
            "phrase": {"id": f"never_says_{slug}", **phrase, "negate": True, "failure": "wrong_result"},
            "lacks": {"id": f"says_{slug}", **phrase},
        }
        return checks[self.kind]


Stopped = dict[Candidate, set[GradedTrial]]


def _limits(amounts: Mapping[GradedTrial, int]) -> list[int]:
    ordered = sorted(amounts.values())
    return sorted({ordered[len(ordered) * step // 20] for step in range(20)}) if ordered else []


def _of_tools(outputs: Mapping[GradedTrial, StepOutput]) -> Iterator[tuple[Candidate, set[GradedTrial]]]:
    calls = {trial: output.calls for trial, output in outputs.items() if output.calls is not None}
    for tool in ("", *sorted({call.name for made in calls.values() for call in made if is_tool_name(call.name)})):
        counts = {trial: sum(tool in ("", call.name) for call in made) for trial, made in calls.items()}
        for limit in filter(None, _limits(counts)):
            yield Candidate("calls", tool, limit), {trial for trial, count in counts.items() if count > limit}
        if tool:
            done = {trial for trial, made in calls.items() if any(c.name == tool and not c.failed for c in made)}
            yield Candidate("forbidden", tool), {trial for trial, count in counts.items() if count}
            yield Candidate("required", tool), calls.keys() - done
    distinct = {trial: len({(call.name, canonical(call.arguments)) for call in made}) for trial, made in calls.items()}
    yield Candidate("repeated"), {trial for trial, made in calls.items() if distinct[trial] < len(made)}


def _phrases(text: str) -> Iterator[str]:
    for clause in _CLAUSE.findall(text[:_TEXT_READ].lower()):
        parts = clause.split(" ")
        for length in range(1, _LONGEST_PHRASE + 1):
            runs = (" ".join(parts[start : start + length]) for start in range(len(parts) - length + 1))
            yield from (phrase for phrase in runs if len(phrase) >= _SHORTEST_WORD)


def _of_text(outputs: Mapping[GradedTrial, StepOutput]) -> Iterator[tuple[Candidate, set[GradedTrial]]]:
    lengths = {trial: len(words(output.text)) for trial, output in outputs.items()}
    for limit in _limits(lengths):
        yield Candidate("words", limit=limit), {trial for trial, length in lengths.items() if length > limit}
        yield Candidate("short", limit=limit), {trial for trial, length in lengths.items() if length < limit}
    saying = defaultdict(set)
    for trial, output in outputs.items():
        for phrase in _phrases(output.text):
            saying[phrase].add(trial)
    for phrase, trials in saying.items():
        if len(trials) >= LEAST_UNITS:
            yield Candidate("phrase", phrase), trials
            if len(trials) > len(outputs) / 5:
                yield Candidate("lacks", phrase), outputs.keys() - trials


def candidates_in(outputs: Mapping[GradedTrial, StepOutput]) -> Stopped:
    """Each check that might be proposed, with the trials that it would stop."""
    soft: defaultdict[Candidate, set[GradedTrial]] = defaultdict(set)
    for trial in outputs:
        for check in trial.soft_failures:
            soft[Candidate("soft", check)].add(trial)
    found = (*soft.items(), *_of_tools(outputs), *_of_text(outputs))
    return {candidate: trials for candidate, trials in found if len(trials) >= LEAST_UNITS}


def _best(stopped: Stopped, wrong: set[GradedTrial], right: Sequence[GradedTrial]) -> Candidate | None:
    good = set(right)

    def merit(candidate: Candidate) -> tuple[float, int, int, Candidate]:
        trials = stopped[candidate]
        gain = len(trials & wrong) / len(wrong) - _STOPPING_COSTS * len(trials & good) / len(good)
        return gain, -_ORDER.index(candidate.kind), len(candidate.subject), candidate

    for gain, _, _, candidate in sorted(map(merit, stopped), reverse=True)[:_TRIED_IN_A_ROUND]:
        trials = stopped[candidate]
        is_a_pattern = gain > 0 and unit_count(trials & wrong) >= LEAST_UNITS
        if is_a_pattern and excess_p(rate_among(list(wrong), trials), rate_among(right, trials)) < ALPHA:
            return candidate
    return None


def choose(stopped: Stopped, wrong: Sequence[GradedTrial], right: Sequence[GradedTrial]) -> list[Candidate]:
    """A few candidates, each the best on the wrong answers that the earlier ones let through.

    Phrases are chosen apart from the rest. There are so many that some fit by chance, and would crowd the rest out.
    """
    chosen = []
    for of_phrases, most in ((False, _MOST_CHOSEN - 1), (True, _MOST_CHOSEN // 2)):
        left = {each: trials for each, trials in stopped.items() if (each.kind in ("phrase", "lacks")) == of_phrases}
        uncaught = set(wrong)
        for _ in range(most):
            if not (uncaught and (best := _best(left, uncaught, right))):
                break
            chosen.append(best)
            uncaught -= left[best]
            left = {each: trials for each, trials in left.items() if each[:2] != best[:2]}
    return chosen
