"""An explanation for the terminal: the causes with their evidence, what is no cause, and the proposed checks."""

from collections.abc import Iterator

from redraft.analysis.wording import share_text, spoken
from redraft.cli.terminal import plain, say
from redraft.cli.views.sections import LEGEND, Section, print_sections, print_wrapped, rate_cell
from redraft.contracts.base import counted, shorten
from redraft.experiments.explain.report import PROPOSALS_NOTE, Cause, Explanation, Proposal, TrialGroup
from redraft.experiments.wording import spent_text


def _print_group(title: str, group: TrialGroup) -> None:
    say("\n", plain(title, "bold"), f" · {counted(group.count, 'trial')}")
    for line in group.evidence if isinstance(group, Cause) else ():
        say(f"  {line}")
    for example in group.examples:
        trial = f", trial {example.trial}" if example.trial > 1 else ""
        say("  ", plain(f"{shorten(example.case, 60)}{trial}", "cyan"), f"  {example.finding or ''}".rstrip())
        for label, text in (("quote", example.quote), ("output", example.output)):
            if text:
                say(plain(f"    {label}: {text}", "dim"))


def _print_proposal(proposal: Proposal) -> None:
    style = "green" if proposal.verdict == "holds_up" else "yellow"
    say("\n", plain(proposal.name, "bold"), " · ", plain(spoken(proposal.verdict), style))
    say(f"  Wrong answers caught:  {rate_cell(proposal.caught)}")
    say(f"  Right answers stopped: {rate_cell(proposal.stopped)}")
    if proposal.note:
        say(plain(f"  {proposal.note}", "dim"))
    say(proposal.suite_text.rstrip())


def _sections(explanation: Explanation) -> Iterator[Section]:
    if explanation.fields:
        rows = [(each.name, rate_cell(each.bad), rate_cell(each.good)) for each in explanation.fields]
        yield Section("Where failures gather", ("field", "of failed trials", "of passed trials"), rows)
    if explanation.not_causes:
        rows = [(each.name, rate_cell(each.bad), rate_cell(each.good)) for each in explanation.not_causes]
        note = "These fail about as often in good trials as in bad ones, or more often."
        yield Section("Not causes", ("check", "fails in bad trials", "fails in good trials"), rows, [note])
    if explanation.proposals:
        yield Section("Proposed checks", (), (), [PROPOSALS_NOTE, LEGEND])


def print_explanation(explanation: Explanation) -> None:
    named = f" · explanation {explanation.group}" if explanation.group else ""
    say("\n", plain(explanation.suite, "bold"), f" · run {explanation.run}{named}")
    say(explanation.headline)
    if explanation.causes:
        rows = [
            (number, cause.name, f"{cause.count:,}", share_text(cause.count / explanation.failed), cause.change_text)
            for number, cause in enumerate(explanation.causes, 1)
        ]
        against = f"against {explanation.compared_with}" if explanation.compared_with else ""
        title = f"Causes, as {explanation.model} named them" if explanation.model else "Causes"
        print_sections(
            [Section(title, ("", "cause", "trials", "of failed", against), rows, (), ("trials", "of failed"))]
        )
    for number, cause in enumerate(explanation.causes, 1):
        _print_group(f"{number}. {cause.name}", cause)
    for group in explanation.groups[len(explanation.causes) :]:
        _print_group(f"{group.name}, which is not a failure" if group in explanation.errors else group.name, group)
    print_sections(_sections(explanation))
    for proposal in explanation.proposals:
        _print_proposal(proposal)
    say()
    if explanation.group:
        say(f"Explaining took {spent_text(explanation.tokens, explanation.usd, explanation.unpriced_calls)}.")
    for warning in explanation.warnings:
        print_wrapped(warning, "yellow")
    if explanation.groups:
        say(plain(f"Every trial is listed by --json, and at {explanation.page} in `redraft ui`.", "dim"))
