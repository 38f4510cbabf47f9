"""Puts proven prompts into the user's files."""

from pathlib import Path

from redraft.contracts.blanking import NOT_STORED
from redraft.contracts.errors import BadInput
from redraft.contracts.templates import templates_in
from redraft.experiments.improve.report import Improvement, Rewrite
from redraft.experiments.improve.yaml_texts import with_text
from redraft.experiments.suite_edits import replace_file, require_unchanged
from redraft.ledger.client import HomeClient
from redraft.ledger.recall import stored_spec
from redraft.planning.job import unchanged_suite
from redraft.readers.files import read_text
from redraft.readers.suite import read_suite


def _is_written(rewrite: Rewrite, suite_file: str | None) -> bool:
    if rewrite.file:
        return read_text(Path(rewrite.file)) == rewrite.new
    texts = dict(templates_in(read_suite(Path(suite_file)).suite)) if suite_file else {}
    return texts.get(rewrite.path) == rewrite.new


def write_improvement(improvement: Improvement) -> list[Path]:
    """Writes the new prompts, and returns the files that it changed, which are none if they have them already.

    Raises BadInput unless they were shown to be better, and the suite and its files are still what was tested.
    """
    if improvement.conclusion != "better":
        raise BadInput(f"The conclusion is {improvement.conclusion}, and only prompts that are `better` are written.")
    if NOT_STORED in improvement.changes.values():
        raise BadInput("The new prompts held text that has been forgotten, so they cannot be written.")
    if improvement.suite_file is None and any(each.path for each in improvement.rewrites):
        raise BadInput("This suite has no file to write to. The new texts are in `changes`.")
    if all(_is_written(each, improvement.suite_file) for each in improvement.rewrites):
        return []
    with HomeClient() as client:
        tested = unchanged_suite(stored_spec(client, improvement.improvement)).suite
    # Every text is made before any is written, so that a refusal changes nothing.
    texts = {Path(each.file): each.new for each in improvement.rewrites if each.file}
    if improvement.suite_file:
        require_unchanged(path := Path(improvement.suite_file), tested)
        for each in (each for each in improvement.rewrites if each.path):
            texts[path] = with_text(texts.get(path) or read_text(path), path, each.path, each.new)
    for path, text in texts.items():
        replace_file(path, text)
    return list(texts)
