"""Puts proven prompts into the user's files."""

from pathlib import Path

from redraft.contracts.blanking import NOT_STORED
from redraft.contracts.errors import BadInput
from redraft.experiments.improve.report import Improvement
from redraft.experiments.suite_edits import edit_suite, replace_file, require_unchanged
from redraft.ledger.client import HomeClient
from redraft.ledger.recall import stored_spec
from redraft.planning.job import unchanged_suite


def write_improvement(improvement: Improvement) -> list[Path]:
    """Writes the new prompts, and returns the files that it changed.

    Raises BadInput unless they were shown to be better, and the suite and its files are still what was tested.
    """
    if improvement.conclusion != "better":
        raise BadInput(f"The conclusion is {improvement.conclusion}, and only prompts that are `better` are written.")
    if NOT_STORED in improvement.changes.values():
        raise BadInput("The new prompts held text that has been forgotten, so they cannot be written.")
    edits = [(each.path, each.new) for each in improvement.rewrites if each.path]
    if edits and improvement.suite_file is None:
        raise BadInput("This suite has no file to write to. The new texts are in `changes`.")
    with HomeClient() as client:
        tested = unchanged_suite(stored_spec(client, improvement.improvement)).suite
    changed = []
    if improvement.suite_file:
        require_unchanged(path := Path(improvement.suite_file), tested)
        if edits:
            edit_suite(path, edits)
            changed.append(path)
    for each in improvement.rewrites:
        if each.file:
            replace_file(path := Path(each.file), each.new)
            changed.append(path)
    return changed
