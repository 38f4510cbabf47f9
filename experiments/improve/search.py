"""The search for better prompts, on the development cases alone.

GEPA picks which texts to go on from, and which cases to try them on first. It keeps no state between processes here:
it is seeded, and every call is in a run of the group, so a resume plays the search again from the ledger for nothing.
"""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch, GEPAAdapter

from redraft.analysis.summary import summary
from redraft.contracts.base import counted, digest
from redraft.contracts.stops import AT_A_CAP
from redraft.contracts.templates import case_fields_in
from redraft.experiments.asking import answers_of, asking_job
from redraft.experiments.development import showing
from redraft.experiments.group import ExperimentCutShort
from redraft.experiments.improve.limits import Limits
from redraft.experiments.improve.plan import ImprovePlan
from redraft.experiments.improve.prompts import Texts, all_texts
from redraft.experiments.improve.report import Choice, Generation, Rewrite
from redraft.experiments.improve.results import Result, results_of
from redraft.experiments.improve.rewriting import new_text, question
from redraft.experiments.improve.runner import PromptRunner

_FIRST_FEW = 10
_FEWEST_TO_DIVIDE = 60
"""With fewer development cases, those that the model learns from also choose the winner."""
_DRAWS_OF_A_GENERATION = 10
"""A draw with no failure in it asks for no text, so the search takes more draws than generations."""


class _Quiet:
    def log(self, message: str) -> None:
        """GEPA would print every prompt."""


class Search(GEPAAdapter[str, Result, None]):
    """GEPA's adapter, which also keeps what each text scored, so that a search which is cut short has a winner."""

    def __init__(self, runner: PromptRunner, plan: ImprovePlan, baseline: Sequence[Result]) -> None:
        self._runner, self._plan, self._group = runner, plan, runner.group
        self._own = {each.name: each.old for each in plan.prompts}
        self._all_texts = all_texts(runner.loaded)
        cases = [each.case for each in baseline]
        self._limits = Limits(runner.loaded.suite, plan.prompts, cases, plan.max_growth)
        self._results = {digest(self._own): {each.case.id: each for each in baseline}}
        self._cases = {case.id: case for case in cases}
        self._learning, self._choosing = self._divided(baseline)
        self._tried: list[tuple[Generation, Texts | None]] = []
        self._halt: Exception | None = None
        self.propose_new_texts = self._propose

    def _divided(self, baseline: Sequence[Result]) -> tuple[list[str], list[str]]:
        """The cases that the model learns from, at least half of which fail, and those that choose the winner."""
        mixed = random.Random(self._group.spec.options.seed).sample(baseline, len(baseline))
        half = len(mixed) // 2
        learning, choosing = (mixed[:half], mixed[half:]) if len(mixed) >= _FEWEST_TO_DIVIDE else (mixed, mixed)
        if all(each.right_at_once for each in learning) or all(each.right_at_once for each in choosing):
            learning = choosing = mixed
        wrong, right = ([each.case.id for each in learning if each.right_at_once == side] for side in (False, True))
        return wrong + right[: len(wrong)], [each.case.id for each in choosing]

    def evaluate(
        self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Result, None]:
        known, runner = self._results.setdefault(digest(candidate), {}), self._runner
        if lacking := sorted(set(batch) - known.keys()):
            title = f"Generation {len(self._tried)}: trying it on {counted(len(lacking), 'case')}"
            run = runner.run(f"try {digest([candidate, lacking])}", title, candidate, [self._cases[c] for c in lacking])
            known |= results_of(self._group.client, run, runner.loaded.suite)
        results = [known[case] for case in batch]
        return EvaluationBatch([None] * len(batch), [float(each.right_at_once) for each in results], results)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: EvaluationBatch[Result, None], components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        failures = {each.case.id: each for each in eval_batch.trajectories or () if each.is_decided and each.findings}
        shown = [{"result": each} for each in failures.values() if self._plan.findings and not each.right_at_once]
        return dict.fromkeys(components_to_update, shown)

    def _propose(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        (name,) = components_to_update
        try:
            return self._rewrite(candidate, name, [each["result"] for each in reflective_dataset[name]])
        except Exception as error:  # GEPA would swallow it, and ask again
            self._halt = error
            return {}

    def _is_shown(self, field: str) -> bool:
        """Whether the model is shown a field of a case. It gets no more of them than the pipeline was sent."""
        read = case_fields_in(self._runner.loaded.suite.steps)
        return field in read if read else field not in {"id", *self._limits.answer_fields}

    def _ask(self, number: int, asked: str) -> tuple[str, str | None]:
        """The run that asks the model, and its answer, which is None if it was cut off or empty."""
        group, name = self._group, f"generation-{number}"
        run = group.run_once(
            f"rewrite {number} {digest(asked)}",
            f"Generation {number} of {self._plan.generations}: asking {self._plan.model}",
            lambda budget: asking_job(self._runner.loaded, self._plan.model, {name: asked}, group.spec.options, budget),
            kind="advice",
        )
        if errors := group.client.rows(
            "SELECT detail FROM trials WHERE run = $run AND outcome = 'error'", {"run": run}
        ):
            message = f"The model '{self._plan.model}' could not rewrite: {errors[0]['detail'].rstrip('.')}."
            raise ExperimentCutShort(
                f"{message} Go on with: redraft improve --resume {group.id}", summary(group.client, run)
            )
        return run, answers_of(group.client, run).get(name)

    def _rewrite(self, texts: Texts, name: str, failures: Sequence[Result]) -> dict[str, str]:
        prompt = next(each for each in self._plan.prompts if each.name == name)
        number = len(self._tried) + 1
        last = next((each.refusal for each, _ in reversed(self._tried) if each.prompt == name), None)
        shown, room = {**self._all_texts, **texts}, self._limits.room(texts, prompt)
        run, answer = self._ask(number, question(prompt, shown, failures, self._is_shown, room, last))
        new = answer and new_text(answer, prompt.old)
        refusal: str | None
        if new is None:
            refusal = "was not in one code fence" if answer else "was empty, or cut off at the model's `max_tokens`"
        else:
            refusal = self._limits.why_refused(texts, prompt, new)
        changes = {} if refusal or new is None else {name: new}
        generation = Generation(number=number, prompt=name, run=run, refusal=refusal)
        self._tried.append((generation, {**texts, **changes} if changes else None))
        return changes

    def _right(self, texts: Texts | None) -> int | None:
        """How many of the choosing cases these texts get right at once, if they have been tried on them all."""
        known = self._results.get(digest(texts), {})
        return sum(known[case].right_at_once for case in self._choosing) if known.keys() >= {*self._choosing} else None

    def _should_stop(self, gepa_state: Any) -> bool:
        best = max(self._right(texts) or 0 for texts in (self._own, *(texts for _, texts in self._tried)))
        is_done = len(self._tried) >= self._plan.generations or best == len(self._choosing)
        return bool(self._halt) or is_done or gepa_state.i >= _DRAWS_OF_A_GENERATION * self._plan.generations

    def _optimize(self) -> None:
        # The cases that only choose steer the search too, so none of them can confirm a later one.
        self._group.client.perform(showing(self._runner.loaded.suite, self._cases.values()))
        optimize(
            self._own,
            self._learning,
            self._choosing,
            self,
            reflection_minibatch_size=min(_FIRST_FEW, len(self._learning)),
            stop_callbacks=self._should_stop,
            logger=_Quiet(),
            seed=self._group.spec.options.seed,
        )
        if self._halt:
            raise self._halt

    def run(self) -> Choice:
        """Searches until the generations or the search's share of the budget are used up."""
        notes = []
        try:
            self._optimize()
        except ExperimentCutShort as cut:
            # The last text may be half tried, and a search that has judged no other has found out nothing.
            has_judged = len(self._tried) > 1 or any(self._right(texts) is not None for _, texts in self._tried)
            if not (cut.summary.stop_code in AT_A_CAP and has_judged):
                raise
            notes.append(f"The budget ended the search after {counted(len(self._tried), 'generation')}.")
        if errors := sum(not each.is_decided for known in self._results.values() for each in known.values()):
            notes.append(f"{counted(errors, 'trial')} of the search had an error, which counted against its text.")
        return self.choice(notes)

    def choice(self, notes: Sequence[str] = ()) -> Choice:
        before = self._right(self._own) or 0
        scored = [(each.model_copy(update={"right": self._right(texts)}), texts) for each, texts in self._tried]
        best, texts = max(scored, key=lambda pair: pair[0].right or 0, default=(None, None))
        if not (best and texts and (best.right or 0) > before):
            best, texts = None, self._own
        return Choice(
            improvement=self._group.id,
            generations=tuple(each.model_copy(update={"is_chosen": each is best}) for each, _ in scored),
            choosing_cases=len(self._choosing),
            right_before=before,
            rewrites=tuple(Rewrite(**dict(p), new=texts[p.name]) for p in self._plan.prompts if texts[p.name] != p.old),
            notes=tuple(notes),
        )
