"""A study as a table, a verdict and a plot."""

from redraft.analysis.study import Study
from redraft.analysis.wording import ARMS, duel_text, points_text
from redraft.cli.terminal import console, plain, say, table
from redraft.contracts.base import counted
from redraft.contracts.money import dollars


def _cost(study: Study, amount: float | None) -> str:
    return "-" if amount is None else f"{amount:,.0f}" if study.unit == "tokens" else dollars(amount)


def print_study(study: Study) -> None:
    unit = "tokens" if study.unit == "tokens" else "cost"
    tokens = " tokens" * (study.unit == "tokens")
    cap = _cost(study, study.cap) + tokens
    say(
        "\n",
        plain(study.suite, "bold"),
        f" · study {study.study} · {counted(study.trials, 'trial')} · cap {cap} a trial\n",
    )
    figures = ("accepted", "gain in points", "repaired", "harmed", "errors", f"{unit} a trial", f"{unit} an extra")
    rows = [
        (
            *(ARMS[arm.name], f"{arm.acceptance:.1%}", "" if arm.name == "no_repair" else points_text(arm.gain)),
            *(arm.mended, arm.harmed, arm.errors, _cost(study, arm.cost), _cost(study, arm.cost_per_extra)),
        )
        for arm in study.arms
    ]
    console().print(table(("arm", *figures), rows, right=figures))
    say(
        plain(
            "Accepted by the held-out checks alone. Intervals are 95%, paired by case. An extra is an accepted", "dim"
        )
    )
    say(plain("answer beyond those of no repair. Costs include the loop's judges.\n", "dim"))
    duels = [
        (ARMS[duel.against], basis, points_text(difference), duel_text(difference))
        for duel in study.targeted
        for basis, difference in (
            ("the same cap", duel.same_cap),
            (f"the same spend, {_cost(study, duel.spend)}{tokens} a trial", duel.same_spend),
        )
    ]
    console().print(table(("targeted repair against", "at", "points", ""), duels, right=["points"]))
    say(plain("At the same spend, the more expensive arm is cut back along its curve to the other's mean cost.", "dim"))
    for warning in study.warnings:
        say(plain(warning, "yellow"))


def plot_svg(study: Study) -> bytes:
    import pygal
    from pygal.style import CleanStyle

    chart = pygal.XY(
        title=f"Held-out acceptance against cost, {counted(study.trials, 'trial')}",
        x_title="Mean tokens a trial" if study.unit == "tokens" else "Mean USD a trial",
        y_title="Accepted (%); bars are 95% intervals of the gain",
        legend_at_bottom=True,
        legend_at_bottom_columns=4,
        style=CleanStyle(
            background="white",
            plot_background="white",
            font_family="sans-serif",
            guide_stroke_color="#dddddd",
            major_guide_stroke_color="#dddddd",
        ),
        js=[],  # by default it loads a script from the web
        height=480,
    )
    start = study.arms[0].acceptance
    for arm in study.arms:
        chart.add(
            ARMS[arm.name],
            [(point.cost, round(100 * point.acceptance, 2)) for point in arm.curve],
            dots_size=7 if arm.name == "no_repair" else 3,
        )
    for arm in study.arms[1:]:
        ends = [(arm.cost, round(100 * min(1, max(0, start + gain)), 2)) for gain in (arm.gain.low, arm.gain.high)]
        chart.add(None, ends, show_dots=False, stroke_style={"width": 1, "dasharray": "3, 3"})
    colours = ("#666666", "#d55e00", "#cc79a7", "#0072b2")
    chart.config.style.colors = (*colours, *colours[1:])
    svg: bytes = chart.render()
    return svg
