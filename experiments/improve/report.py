"""What `improve` found, and what may be concluded from it."""

from collections.abc import Iterator
from difflib import unified_diff
from typing import Literal, Self

from pydantic import computed_field

from redraft.analysis.differences import FEWEST_MOVES, Difference
from redraft.analysis.rates import Stage
from redraft.analysis.wording import points_text
from redraft.contracts.base import Contract, counted, digest
from redraft.experiments.arm_comparison import Totals
from redraft.experiments.arm_results import Unit
from redraft.experiments.wording import cost_figure, cost_text
from redraft.ledger.operations import KeepDocument
from redraft.ledger.reader import Reader

Conclusion = Literal["better", "no_gain_shown", "too_few_cases"]
SEARCH_NOTE = "The winner was chosen from these figures, so they are optimistic."


class Stored(Contract):
    """A document that is kept under an improvement's id. Its kind is its class's name."""

    improvement: str

    def document(self) -> KeepDocument:
        body, kind = self.model_dump_json(exclude_computed_fields=True), type(self).__name__.lower()
        return KeepDocument(id=f"{self.improvement} {digest(body)}", kind=kind, key=self.improvement, body=body)

    @classmethod
    def latest(cls, reader: Reader, improvement: str) -> Self | None:
        query = "SELECT body FROM documents WHERE kind = $kind AND key = $key ORDER BY created_at DESC LIMIT 1"
        rows = reader.rows(query, {"kind": cls.__name__.lower(), "key": improvement})
        return cls.model_validate_json(rows[0]["body"]) if rows else None


class Prompt(Contract):
    name: str
    """Where it is, as in `steps.reply.prompt`."""
    path: tuple[str | int, ...] = ()
    """The keys that lead to it in the suite. It is empty for a prompt in a file of its own."""
    file: str | None = None
    for_code: bool = False
    """Whether the user's code gets it, and may fill in placeholders of its own."""
    old: str


class Rewrite(Prompt):
    new: str

    def diff(self) -> list[str]:
        old, new = (text.rstrip("\n").split("\n") for text in (self.old, self.new))
        return list(unified_diff(old, new, self.name, self.name, lineterm="", n=2))


class Generation(Contract):
    """One new text that the model was asked for."""

    number: int
    prompt: str
    run: str
    """The run that holds the question and the answer."""
    refusal: str | None = None
    """Why the text was not tried, as words that follow "It"."""
    right: int | None = None
    """Its right first attempts on the cases that choose. None if it did no better on a first few, or was refused."""
    is_chosen: bool = False

    @property
    def fate(self) -> str:
        if self.refusal:
            return f"refused: it {self.refusal}"
        return "chosen" if self.is_chosen else "no better on a first few cases" if self.right is None else "tried"


class Choice(Stored):
    """How the search ended. It is stored before any confirming result is read, so no resume can change it."""

    generations: tuple[Generation, ...]
    choosing_cases: int
    right_before: int
    """The right first attempts of the suite's own prompts on those cases."""
    rewrites: tuple[Rewrite, ...]
    """The best texts. It is empty where nothing beat the suite's own."""
    notes: tuple[str, ...]


class Arm(Contract):
    """How one set of prompts did on the confirming cases."""

    run: str
    right_at_once: int
    right: int
    """The right answers in the end, after any repairs."""
    repairs: int
    tokens: float
    """The mean for a case, with its repairs. So is `usd`, which is None where a model has no price."""
    usd: float | None


class Confirmation(Contract):
    cases: int
    """The cases that both sets of prompts are compared on."""
    before: Arm
    after: Arm
    gain: Difference
    """The gain in right first attempts, which decides the conclusion."""
    final_gain: Difference
    mended: tuple[str, ...]
    """The cases whose first attempt is right only with the new prompts. For `broken`, only with the old."""
    broken: tuple[str, ...]

    @property
    def is_worse_in_the_end(self) -> bool:
        return self.final_gain.significant and self.final_gain.value < 0

    @property
    def is_better(self) -> bool:
        return self.gain.significant and self.gain.value > 0 and not self.is_worse_in_the_end

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The columns' names, and a row for each set of prompts."""
        arms = (self.before, self.after)
        columns = {
            "prompts": ["as they are", "rewritten"],
            "right at once": [f"{arm.right_at_once / self.cases:.1%}" for arm in arms],
            "right in the end": [f"{arm.right / self.cases:.1%}" for arm in arms],
            "repairs": [f"{arm.repairs:,}" for arm in arms],
            "tokens per case": [cost_figure(arm.tokens, "tokens") for arm in arms],
        }
        if any(arm.usd for arm in arms):
            columns["cost per case"] = [cost_figure(arm.usd, "usd") for arm in arms]
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]

    def cost_sentence(self) -> str:
        unit: Unit = "usd" if self.before.usd and self.after.usd else "tokens"
        was, now = (cost_text(getattr(arm, unit), unit) for arm in (self.before, self.after))
        saved = self.before.repairs - self.after.repairs
        repairs = f"{'save' if saved > 0 else 'add'} {counted(abs(saved), 'repair')}" if saved else "save no repair"
        return f"They {repairs}. With its repairs, a case costs {now} in place of {was}."


class Regression(Contract):
    """The regression that an unattended improvement follows."""

    run: str
    baseline: str
    stage: Stage
    explanation: str | None = None
    """The group of runs in which a model named its causes. Without one, they come from the ledger."""


class Improvement(Totals, Stored):
    suite: str
    suite_file: str | None
    model: str
    development_cases: int
    choosing_cases: int
    right_before: int
    generations: tuple[Generation, ...]
    rewrites: tuple[Rewrite, ...]
    """The best texts that the search found. They are proven only where the conclusion is `better`."""
    unseen_cases: int
    unseen_failures: int
    """The unseen cases whose first attempt is wrong with the prompts as they are. Copies or a cluster count as one."""
    confirmation: Confirmation | None
    """It is None where there was nothing to confirm, or too few cases to do so."""
    errors: int
    """The cases that had an error, and that a resume would bring into the result."""
    regression: Regression | None
    warnings: tuple[str, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def conclusion(self) -> Conclusion:
        if self.unseen_failures < FEWEST_MOVES:
            return "too_few_cases"
        return "better" if self.confirmation and self.confirmation.is_better else "no_gain_shown"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def changes(self) -> dict[str, str]:
        """The new texts by their prompts' names."""
        return {each.name: each.new for each in self.rewrites}

    def diff(self) -> list[str]:
        return [line for each in self.rewrites for line in each.diff()]

    def search_table(self) -> tuple[list[str], list[list[str]]]:
        def share(right: int | None) -> str:
            return "-" if right is None else f"{right:,} of {self.choosing_cases:,}"

        rows = [[str(each.number), each.prompt, share(each.right), each.fate] for each in self.generations]
        own = ["0", "as they are", share(self.right_before), "" if self.rewrites else "kept"]
        return ["generation", "prompt", "right at once", "result"], [own, *rows]

    def verdict(self) -> Iterator[str]:
        tested = self.confirmation
        if self.conclusion == "too_few_cases":
            yield (
                f"The cases are too few to tell. Among {counted(self.unseen_cases, 'unseen case')}, the prompts have "
                f"{counted(self.unseen_failures, 'independent failure')}, and a gain cannot be told from chance unless "
                f"it mends {FEWEST_MOVES}."
            )
        elif all(each.refusal for each in self.generations):
            why = "every rewrite was refused" if self.generations else "there was no search"
            yield f"No gain was shown, since {why}. No other prompt was tried."
        elif not tested:
            yield "No gain was shown. No rewrite did better than the suite's own prompts on the development cases."
        else:
            yield (
                f"{'The new prompts are better' if self.conclusion == 'better' else 'No gain was shown'}. On "
                f"{counted(tested.cases, 'unseen case')}, right first attempts change by {points_text(tested.gain)} "
                f"points: {len(tested.mended):,} mended and {len(tested.broken):,} broken."
            )
            if tested.before.repairs or tested.after.repairs:
                worse = ", which is worse" if tested.is_worse_in_the_end else ""
                yield f"After repairs, right answers change by {points_text(tested.final_gain)} points{worse}."
            yield tested.cost_sentence()
