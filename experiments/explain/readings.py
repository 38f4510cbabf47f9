"""What a model has said in an explanation's runs so far, checked against the trials as they are stored now."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from redraft.analysis.summary import RunSummary, summaries
from redraft.contracts.base import Contract, counted
from redraft.contracts.records import RunSpec
from redraft.experiments.explain.grouping import FoundCause, finding_text
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.questions import NamedCause, Reading, causes_in, reading_in
from redraft.experiments.explain.report import Selection
from redraft.experiments.explain.transcripts import Transcript, one_line
from redraft.experiments.explain.trials import GradedTrial, outputs_of
from redraft.experiments.wording import more_budget
from redraft.ledger.reader import Reader
from redraft.ledger.recall import group_runs, named_runs, stored_spec

NOTES, CAUSES, FAILURES, RIGHT_ANSWERS = "notes", "causes", "failures", "right answers"
"""The names of the group's runs, in their order."""

_WORD = re.compile(r"\w+")
_COMMON_IN_UNITS = 5
_PLAIN_WORDS = frozenset(
    {"a", "an", "and", "are", "as", "at", "by", "for", "from", "in", "is", "it", "no", "not", "of", "on", "or", "the"}
    | {"to", "too", "with", "without", "wrong", "missing", "answer", "text", "call", "tool", "user", "assistant"}
)


class ReadingPlan(Contract):
    """What the group's first run stores, so that the rest can be asked and reported."""

    selection: Selection
    model: str
    transcript_size: int

    @classmethod
    def of(cls, first: RunSpec) -> "ReadingPlan":
        assert first.group and first.group.plan
        return cls.model_validate_json(first.group.plan)


def explanations_of(reader: Reader, run: str) -> list[str]:
    """The ids of the explanations of a run for which a model was asked, with the newest first."""
    query = "SELECT id FROM runs WHERE parent = $run AND id = (spec ->> '$.group.id') AND kind = 'advice' AND "
    rows = reader.rows(query + "(spec ->> '$.group.kind') = 'explain' ORDER BY created_at DESC", {"run": run})
    return [row["id"] for row in rows]


def replies_of(reader: Reader, run: str | None) -> dict[str, str]:
    """The model's reply to each question, by its id. One that was cut off counts, since its first lines may do."""
    rows = reader.rows(
        "SELECT case_id, outputs ->> '$.advice.text' AS text FROM rounds JOIN trials USING (run, seq) "
        "WHERE run = $run AND rounds.round = 1 AND removed IS NULL AND text NOT NULL ORDER BY case_id",
        {"run": run},
    )
    return {row["case_id"]: row["text"] for row in rows}


def transcripts_of(population: Population, trials: Iterable[GradedTrial]) -> Iterator[tuple[GradedTrial, Transcript]]:
    for trial, outputs in outputs_of(population.reader, trials):
        yield trial, Transcript.of(population, trial, outputs)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold().replace("_", " ")))


class Readings:
    """The answers of one explanation's group of runs."""

    def __init__(self, population: Population, group: str, plan: ReadingPlan) -> None:
        self.population, self.group, self.plan = population, group, plan
        self._reader = population.reader
        self._runs = named_runs(self._reader, group)
        self.shortened = 0
        """How many of the trials in `readings` were too long to be shown whole."""

    @cached_property
    def summaries(self) -> list[RunSummary]:
        return summaries(self._reader, group_runs(self._reader, self.group))

    @cached_property
    def is_complete(self) -> bool:
        """Whether a resume would ask nothing more. A process may have ended between two of the runs."""
        is_between = CAUSES not in self._runs and any(map(str.strip, replies_of(self._reader, self.group).values()))
        is_between |= bool(self.named) and FAILURES not in self._runs
        return not is_between and all(run.status == "finished" for run in self.summaries)

    @property
    def models(self) -> dict[str, Any]:
        """The model that was asked, by its name, as a suite declares it."""
        return dict(stored_spec(self._reader, self.group).suite["models"])

    @cached_property
    def noted(self) -> list[GradedTrial]:
        """The trials from which the causes were named."""
        keys = {row["id"] for row in self._reader.rows("SELECT id FROM cases WHERE run = $run", {"run": self.group})}
        return [trial for trial in self.population.pool if trial.key in keys]

    @cached_property
    def named(self) -> list[NamedCause]:
        return causes_in(replies_of(self._reader, self._runs.get(CAUSES)).get(CAUSES, ""))

    @cached_property
    def readings(self) -> dict[GradedTrial, Reading]:
        """The trials that the model has read, failed or right."""
        runs = (self._runs.get(name) for name in (FAILURES, RIGHT_ANSWERS) if self.named)
        replies = {key: reply for run in runs for key, reply in replies_of(self._reader, run).items()}
        found = {}
        for trial, transcript in transcripts_of(self.population, (t for t in self.population.pool if t.key in replies)):
            found[trial] = reading_in(replies[trial.key], self.named, transcript)
            self.shortened += len(transcript.whole) > self.plan.transcript_size
        return found

    @cached_property
    def _private_words(self) -> set[str]:
        """The words that the model may have taken from a held-out value, or from the text of only a few cases."""
        held_out: set[str] = set()
        units: dict[str, set[str]] = {}
        for trial, transcript in transcripts_of(self.population, self.noted):
            values = [one_line(trial.case.fields.get(name)) for name in self.population.held_out_fields]
            held_out |= _words(" ".join([*values, trial.note or ""]))
            findings = (finding_text(defect.finding) or "" for defect in trial.defects)
            units.setdefault(trial.unit, set()).update(_words(" ".join([transcript.whole, *findings])))
        counts = Counter(word for words in units.values() for word in words)
        tools = (call.tool for trial in self.noted for call in trial.calls or ())
        public = _words(" ".join([one_line(self.population.spec.suite), *tools]))
        rare = {word for word, count in counts.items() if count < _COMMON_IN_UNITS}
        return (held_out | (rare - public)) - _PLAIN_WORDS

    def without_answers(self, text: str) -> str:
        """A model's words without numbers and held-out values, so that they may go into the loop."""
        fields = self.population.held_out_fields
        values = (one_line(trial.case.fields.get(name)) for trial in self.noted for name in fields)
        counts = Counter(word for value in values for word in _words(value))
        return self._masked(text, {word for word, count in counts.items() if count < _COMMON_IN_UNITS} - _PLAIN_WORDS)

    @staticmethod
    def _masked(name: str, private: set[str]) -> str:
        def masked(word: re.Match[str]) -> str:
            return "…" if _words(word[0]) & private or re.search(r"\d", word[0]) else word[0]

        return re.sub(r"…(\W*…)+", "…", _WORD.sub(masked, name))

    @cached_property
    def unread(self) -> set[GradedTrial]:
        return {trial for trial in self.population.pool if trial.state == "failed" and trial not in self.readings}

    def causes(self) -> list[FoundCause]:
        """The named causes in their order, each with the failed trials that were assigned to it."""
        causes = [
            FoundCause(
                name,
                self._masked(name, self._private_words),
                [],
                [f"In the model's words: {description}."] if description else [],
            )
            for name, description in self.named
        ]
        for cause in causes:
            cause.unknown = self.unread
        for trial, reading in self.readings.items():
            if reading.cause is not None and trial.state == "failed":
                causes[reading.cause].trials.append(trial)
        return causes

    def warnings(self) -> Iterator[str]:
        if not self.named:
            why = "The model's list of causes cannot be read, or is no longer stored"
            yield f"{why if CAUSES in self._runs else 'The model has named no causes'}, so these come from the ledger."
        problems = Counter(reading.problem for trial, reading in self.readings.items() if trial.state == "failed")
        for problem, count in problems.items():
            if problem:
                yield f"For {counted(count, 'failed trial')}, {problem}. Such a trial fits no cause."
        if any(run.status == "running" for run in self.summaries):
            yield "The model is still being asked."
        elif not self.is_complete:
            last = next((run for run in self.summaries[::-1] if run.status != "finished"), self.summaries[-1])
            yield (
                f"The model has not answered every question{f': {last.reason}' if last.reason else ''}. Go on with "
                f"`redraft explain --resume {self.group}{more_budget(last.budget, last.stop_code)}`."
            )
        if self.shortened:
            yield (
                f"Of {counted(len(self.readings), 'transcript')} that the model read, {self.shortened:,} had to be "
                f"shortened to {self.plan.transcript_size:,} characters. `--transcript-size` sets that."
            )
