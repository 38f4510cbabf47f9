"""Declared files, and the state of the repository."""

import pytest

from redraft.contracts.code import FilePattern
from redraft.readers.code import file_hash
from redraft.readers.files import CannotOpen
from redraft.readers.git import git_state
from tests.project import git


@pytest.mark.parametrize("pattern", ["prompts", "prompts/*.txt", "**/*.txt"])
def test_editing_adding_or_renaming_a_declared_file_is_a_change(tmp_path, pattern):
    folder = tmp_path / "prompts"
    folder.mkdir()
    changes = [
        lambda: (folder / "a.txt").write_text("one"),
        lambda: (folder / "a.txt").write_text("two"),
        lambda: (folder / "b.txt").write_text("two"),
        lambda: (folder / "b.txt").rename(folder / "c.txt"),
    ]
    hashes = [change() and file_hash(tmp_path, FilePattern(pattern)) for change in changes]
    (tmp_path / "other.md").write_text("not declared")
    assert (len(set(hashes)), file_hash(tmp_path, FilePattern(pattern))) == (4, hashes[-1])


@pytest.mark.parametrize("pattern", ["gone.txt", "gone.py", "*.txt"])
def test_a_declared_file_must_exist(tmp_path, pattern):
    with pytest.raises(CannotOpen, match=r"gone|no file matches"):
        file_hash(tmp_path, FilePattern(pattern))


def test_the_git_state_tells_edits_apart_and_ignores_a_touched_or_untracked_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git("init")
    assert git_state(tmp_path) is None
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("one")
    git("add", ".")
    git("commit", "-m", "First")
    (tmp_path / "results.xml").write_text("")
    states = [prompt.write_text(text) and git_state(tmp_path) for text in ("two", "three", "one")]
    assert [(state.commit, state.clean) for state in states] == [
        (git("rev-parse", "HEAD"), clean) for clean in (False, False, True)
    ]
    assert not states[0].matches(states[1])
