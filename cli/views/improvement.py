"""An improvement for the terminal: the search, the diff, and how the new prompts did on unseen cases."""

from redraft.analysis.wording import some
from redraft.cli.terminal import plain, say
from redraft.cli.views.sections import Section, print_sections
from redraft.contracts.base import counted
from redraft.experiments.improve.report import SEARCH_NOTE, Improvement
from redraft.experiments.wording import spent_text

_LINE_STYLES = {"+": "green", "-": "red", "@": "dim"}
_CASES_SHOWN = 10


def print_improvement(found: Improvement) -> None:
    say("\n", plain(found.suite, "bold"), f" · improvement {found.improvement}")
    if found.generations:
        columns, rows = found.search_table()
        title = f"Searched on {counted(found.development_cases, 'development case')}"
        print_sections([Section(title, columns, rows, [SEARCH_NOTE], ["right at once"])])
    if found.rewrites:
        say(plain("\nThe new prompts" if found.conclusion == "better" else "\nThe best that was tried", "bold"))
        for line in found.diff():
            say(plain(line, _LINE_STYLES.get(line[:1], "")))
    if tested := found.confirmation:
        columns, rows = tested.table()
        moved = {"Mended": tested.mended, "Broken": tested.broken}
        notes = [f"{word}: {some(cases, _CASES_SHOWN)}" for word, cases in moved.items() if cases]
        print_sections(
            [Section(f"Tested on {counted(tested.cases, 'unseen case')}", columns, rows, notes, columns[1:])]
        )
    say()
    for line in found.verdict():
        say(plain(line))
    say(f"All of it took {spent_text(found.tokens, found.usd, found.unpriced_calls)}.")
    for warning in found.warnings:
        say(plain(warning, "yellow"))
