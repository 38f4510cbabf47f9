"""Hashing the files that a suite names, among them those that steps declare with `files`."""

import glob
from pathlib import Path

from redraft.contracts.base import digest
from redraft.contracts.code import FilePattern
from redraft.readers.code import code_hash
from redraft.readers.files import CannotOpen, content_hash, unreadable


def file_hash(folder: Path, name: str) -> str:
    path = folder / Path(name).expanduser()
    if isinstance(name, FilePattern) and not (path.is_file() or path.is_dir()):  # a file's name may hold brackets
        return _glob_hash(folder, name)
    return code_hash(folder, name) if name.endswith(".py") else content_hash(path)


def _glob_hash(folder: Path, pattern: str) -> str:
    """Names count too, so that adding or removing a file is a change."""
    expanded = str(Path(pattern).expanduser())
    if glob.escape(pattern) == pattern:
        raise unreadable(folder / expanded, FileNotFoundError())
    found = map(Path, glob.glob(expanded, root_dir=folder, recursive=True))  # noqa: PTH207 - Path.glob takes no absolute pattern
    names = [path.as_posix() for path in found if (folder / path).is_file() and "__pycache__" not in path.parts]
    if not names:
        raise CannotOpen(f"no file matches {folder / expanded}.")
    return digest({name: file_hash(folder, f"./{name}" if name.startswith("~") else name) for name in names})
