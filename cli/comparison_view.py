"""A comparison of two runs, and a suite's drift, in words and tables."""

from collections.abc import Iterator, Sequence

from redraft.analysis.comparison import Comparison, Flip
from redraft.analysis.drift import Drift
from redraft.analysis.paired import Difference
from redraft.analysis.wording import VERDICTS, p_text, reach_text
from redraft.cli.sections import LEGEND, ROWS_SHOWN, Section, print_sections, print_wrapped, rate_cell
from redraft.contracts.base import counted, shorten
from redraft.contracts.money import dollars

_STYLES = {"regression": "bold red", "improvement": "bold green", "no_significant_change": "bold"}


def _points(difference: Difference) -> str:
    value, low, high = (f"{100 * share:+.1f}" for share in (difference.value, difference.low, difference.high))
    p_value = p_text(difference.p_value)
    return f"{value} points (95% interval {low} to {high}; p {'' if '<' in p_value else '= '}{p_value})"


def verdict_text(comparison: Comparison) -> str:
    change = f"the pass rate moved by {_points(comparison.difference)}"
    return f"{VERDICTS[comparison.verdict]} against {comparison.before.run}: {change}."


def _flips(title: str, flips: Sequence[Flip]) -> Section:
    rows = [(shorten(f.case, 60), f"{f.before.k}/{f.before.n}", f"{f.after.k}/{f.after.n}") for f in flips[:ROWS_SHOWN]]
    notes = [f"The first {len(rows)}; --json has all."] * (len(flips) > len(rows))
    return Section(f"{counted(len(flips), 'case')} {title}", ("case", "before", "after"), rows, notes)


def comparison_sections(comparison: Comparison) -> Iterator[Section]:
    rows = [
        (
            name,
            side.run,
            rate_cell(side.pass_rate),
            side.pass_rate.errors,
            "-" if side.usd is None else dollars(side.usd),
        )
        for name, side in (("before", comparison.before), ("after", comparison.after))
    ]
    notes = [
        reach_text(comparison),
        f"First attempts: {_points(comparison.first_pass_difference)}.",
        *comparison.notes,
    ]
    yield Section("Comparison", ("", "run", "passed", "errors", "spend"), rows, notes, ("errors", "spend"))
    flips = (_flips("got worse", comparison.worse), _flips("got better", comparison.better))
    yield from (section for section in flips if section.rows)


def print_comparison(comparison: Comparison) -> None:
    print_sections(comparison_sections(comparison))
    print_wrapped(f"\n{verdict_text(comparison)}", _STYLES[comparison.verdict])


def print_drift(drift: Drift) -> None:
    rows = [
        (
            *(each.failure, rate_cell(each.baseline), rate_cell(each.latest)),
            f"{each.ratio:.1f}" if each.ratio is not None else "new" if each.baseline.n and each.latest.k else "-",
            *(p_text(each.p_value), "UP" if each.flagged else ""),
        )
        for each in drift.failures
    ]
    title = f"{drift.suite}: run {drift.run} against {counted(len(drift.baseline_runs), 'earlier run')}"
    notes = [f"The share of trials with a finding of each class. {LEGEND}", *drift.notes]
    if drift.failures and (errors := drift.failures[0].baseline.errors + drift.failures[0].latest.errors):
        notes.append(f"Left out: {counted(errors, 'error')}, {drift.failures[0].latest.errors:,} in the latest run.")
    headers = ("class", "earlier", "latest", "times", "p", "")
    print_sections([Section(title, headers, rows, notes, ("times", "p"))])
    rule = f"significantly up, to {drift.factor:g} times its earlier share or more"
    if drift.drifted:
        flagged = [each.failure for each in drift.failures if each.flagged]
        print_wrapped(f"\nDrift: {', '.join(flagged)} {'is' if len(flagged) == 1 else 'are each'} {rule}.", "bold red")
    elif drift.baseline_runs:
        print_wrapped(f"\nNo drift: no class is {rule}.", "bold")
    else:
        print_wrapped("\nThis is the suite's first run, so there is nothing to compare it with.", "bold")
