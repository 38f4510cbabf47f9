"""A stand-in for a project's folder, in which some prompt files have other texts. The user's files are never touched.

The folders on the way to those files are real, and so is the Python in them, since code finds a file from its own
place. All else is a link to the original.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from redraft.contracts.errors import RedraftError
from redraft.ledger.home import Settings
from redraft.readers.code import python_sources
from redraft.readers.suite import LoadedSuite


class OpensTheOriginal(RedraftError):
    """The user's code read a prompt's own file, and not the text that was to be tried."""


_watched: dict[str, bool] = {}
"""While a copy is in use: by the path of each original prompt file, whether it has been opened."""


@cache
def _watch_opens() -> None:
    def heard(event: str, arguments: tuple[Any, ...]) -> None:
        is_by_name = _watched and event == "open" and isinstance(arguments[0], str | os.PathLike)
        # The sandbox opens every file as a bare path, in order to allow it, and reads none.
        if (
            is_by_name
            and not arguments[2] & getattr(os, "O_PATH", 0)
            and (path := os.path.realpath(arguments[0])) in _watched
        ):
            _watched[path] = True

    sys.addaudithook(heard)  # Python cannot remove a hook, so it is added once


def _fill(root: Path, real: set[Path], texts: Mapping[Path, str]) -> None:
    folders = sorted({parent for path in real for parent in path.parents})
    for folder in folders:
        (copy := root / folder.relative_to(folder.anchor)).mkdir(mode=0o700)
        for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
            if entry in texts:
                (copy / entry.name).write_text(texts[entry], encoding="utf-8")
            elif entry in real and entry.is_file():
                shutil.copy(entry, copy)
            elif entry not in folders and entry.name not in ("__pycache__", ".git") and entry != root:
                (copy / entry.name).symlink_to(entry)


@contextmanager
def _keeping_the_home() -> Iterator[None]:
    """The home is found from the current folder, which is about to change."""
    was = os.environ.get("REDRAFT_HOME")
    os.environ["REDRAFT_HOME"] = str(Settings.load().home.absolute())
    try:
        yield
    finally:
        os.environ.pop("REDRAFT_HOME") if was is None else os.environ.update(REDRAFT_HOME=was)


@contextmanager
def _importing_from(root: Path, folders: set[str]) -> Iterator[None]:
    """Has the code in these folders imported from their copies. A loaded package knows only its old place."""

    def packages(places: Collection[str]) -> list[str]:
        loaded = {
            name: getattr(module, "__dict__", {}).get("__path__", ()) for name, module in sys.modules.copy().items()
        }
        tops = {name for name, path in loaded.items() if "." not in name and any(map(places.__contains__, path or ()))}
        return [name for name in loaded if name.partition(".")[0] in tops]

    paths, aside = sys.path.copy(), {name: sys.modules.pop(name) for name in packages(folders)}
    sys.path[:] = [f"{root}{each}" if each in folders else each for each in paths]
    try:
        yield
    finally:
        for name in packages({f"{root}{each}" for each in folders}):
            del sys.modules[name]
        sys.path[:] = paths
        sys.modules.update(aside)


@contextmanager
def with_files(loaded: LoadedSuite, texts: Mapping[Path, str], name: str) -> Iterator[LoadedSuite]:
    """The suite in a copy of its folder with these texts, which is the current folder's stand-in until the block ends.

    The copy's place follows from `name`, so that a resumed run finds it where it was.
    """
    if not texts:
        yield loaded
        return
    root, folder, here = Path(tempfile.gettempdir()).resolve() / f"redraft-{name}", loaded.folder.resolve(), Path.cwd()
    files = [file for _, file in loaded.suite.files() if file.endswith(".py")]
    code = {path.resolve() for file in files for path in python_sources(folder, file)}
    code_folders = {str(parent) for path in code for parent in path.parents}
    shutil.rmtree(root, ignore_errors=True)  # a kill leaves it behind
    try:
        _fill(root, {*texts, *code, folder / "any", here / "any"}, texts)
        _watch_opens()
        _watched.update(dict.fromkeys(map(str, texts), False))
        with _keeping_the_home(), _importing_from(root, code_folders), chdir(root / here.relative_to(here.anchor)):
            yield replace(loaded, folder=root / folder.relative_to(folder.anchor))
        if opened := [path for path, was_opened in _watched.items() if was_opened]:
            raise OpensTheOriginal(
                f"The suite's code opens {opened[0]} by a fixed path, so another text cannot be tried in its place. "
                "Open it relative to the code's own file or to the current folder, or pass it in `arguments`."
            )
    finally:
        _watched.clear()
        shutil.rmtree(root, ignore_errors=True)
