"""A tuning for the terminal: what was tried, the change that is proposed, and how it did on other cases."""

from redraft.cli.terminal import plain, say
from redraft.cli.views.sections import Section, print_sections
from redraft.cli.views.study import print_results
from redraft.contracts.base import counted
from redraft.experiments.suite_edits import yaml_entry
from redraft.experiments.tune.bound.report import DEVELOPMENT_NOTE, TEST_NOTE, BoundTuning
from redraft.experiments.tune.report import Tuning
from redraft.experiments.wording import cost_text, spent_text

_ARMS = {
    "no_repair": "no repair",
    "blind_retry": "blind retry",
    "current": "the suite as it is",
    "proposed": "the proposal",
    "with_examples": "with examples",
}


def _print_proposal(tuning: Tuning | BoundTuning) -> None:
    if tuning.recommended:
        say(plain("\nThe proposal", "bold"))
        for edit in tuning.recommended:
            say(plain(f"{edit.name} is removed" if edit.value is None else yaml_entry(edit.name, edit.value)))


def _print_policies(tuning: BoundTuning) -> None:
    tried, tested = counted(tuning.development_cases, "development case"), counted(len(tuning.test_cases), "other case")
    for title, (columns, rows), note in (
        (f"Tried on {tried}", tuning.table("development"), DEVELOPMENT_NOTE),
        (f"Tested on {tested}", tuning.table("test"), TEST_NOTE),
    ):
        print_sections([Section(title, columns, rows, [note], columns[1:-1])])
    _print_proposal(tuning)
    say()


def _print_ladders(tuning: Tuning) -> None:
    if tuning.tries:
        rows = [
            (
                *(each.failure, each.ladder, f"{each.accepted} of {each.trials}"),
                *(cost_text(each.cost / each.trials, tuning.unit), "chosen" if each.chosen else ""),
            )
            for each in tuning.tries
        ]
        columns = ("class", "ladder", "accepted", "cost per trial", "")
        title = f"Tried on {counted(tuning.development_cases, 'development case')}"
        note = "The choice was made from these figures, so they are optimistic."
        print_sections([Section(title, columns, rows, [note], columns[2:4])])
    _print_proposal(tuning)
    say(plain(f"\nConfirmed on {counted(tuning.confirming_cases, 'other case')}", "bold"))
    names = _ARMS if tuning.recommended else _ARMS | {"proposed": "the best that was tried"}
    shown = {names[name]: arm for name, arm in tuning.arms.items() if tuning.edits or name != "proposed"}
    print_results(shown, "the loop and the held-out checks")


def print_tuning(tuning: Tuning | BoundTuning) -> None:
    say("\n", plain(tuning.suite, "bold"), f" · tuning {tuning.tuning}")
    if isinstance(tuning, BoundTuning):
        _print_policies(tuning)
    else:
        _print_ladders(tuning)
    for line in tuning.verdict():
        say(plain(line))
    say(f"Tuning took {spent_text(tuning.tokens, tuning.usd, tuning.unpriced_calls)}.")
    for warning in tuning.warnings:
        say(plain(warning, "yellow"))
