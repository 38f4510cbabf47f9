"""Users' Python beside a suite: finding it, hashing it and loading it."""

import ast
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from redraft.contracts.base import digest
from redraft.contracts.code import CodeRef
from redraft.contracts.errors import suggest
from redraft.readers.files import CannotOpen, content_hash, read_bytes, unreadable

# The files behind the modules that suites have loaded, with their hashes at that time.
_LOADED: dict[Path, str] = {}


def _source(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next((path for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py") if path.is_file()), None)


def _imported_by(path: Path, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(read_bytes(path))
    except (SyntaxError, ValueError):
        return  # loading it says where
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            root, names = folder, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            root = path.parents[min(node.level, len(path.parents)) - 1] if node.level else folder
            names = [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            yield from filter(None, (_source(root, ".".join(parts[: end + 1])) for end in range(len(parts))))


def _sources(folder: Path, module: str) -> list[Path]:
    """The module, and all that it imports from beside the suite. None of an installed package."""
    return _with_imports(_source(folder, module), folder)


def _with_imports(first: Path | None, folder: Path) -> list[Path]:
    found = [first] if first else []
    for path in found:
        found += [imported for imported in dict.fromkeys(_imported_by(path, folder)) if imported not in found]
    return found


def code_hash(folder: Path, file: str) -> str:
    folder = folder.resolve()
    path = folder / Path(file).expanduser()  # which need not spell a module's name, as ../shared.py does not
    first = path if path.is_file() else _source(folder, file.removesuffix(".py").replace("/", "."))
    return digest(list(map(content_hash, _with_imports(first and Path(os.path.normpath(first)), folder))))


def _forget_outdated(folder: Path) -> None:
    """One process may run several suites that each have an `app.py`, or one suite before and after an edit."""
    if all(
        path.is_relative_to(folder) and path.is_file() and content_hash(path) == was for path, was in _LOADED.items()
    ):
        return
    files = set(map(str, _LOADED))
    for name, module in list(sys.modules.items()):
        if vars(module).get("__file__") in files if hasattr(module, "__dict__") else False:
            del sys.modules[name]
    _LOADED.clear()


def where_it_failed(error: BaseException) -> str:
    """The error, and the last line of users' code that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in _LOADED]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def load_object(folder: Path, ref: CodeRef) -> Any:
    folder = folder.resolve()
    _forget_outdated(folder)
    sources = _sources(folder, ref.module)
    for path in set(sources) - _LOADED.keys():
        _LOADED[path] = content_hash(path)
        # Bytecode is trusted by its size and second, which a quick edit can leave the same.
        Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(ref.module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not sources:
            raise unreadable(folder / ref.file, FileNotFoundError()) from None
        raise CannotOpen(f"{ref.file} cannot be imported: {where_it_failed(error)}") from None
    if sources and Path(module.__file__ or "").resolve() != sources[0].resolve():
        raise CannotOpen(f"Python already has a module called '{ref.module}'. Give {ref.file} another name.")
    try:
        found = reduce(getattr, ref.name.split("."), module)
    except AttributeError:
        public = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        raise CannotOpen(f"{ref.file} has nothing called '{ref.name}'. {suggest(ref.name, public)}") from None
    if not callable(found):
        raise CannotOpen(f"{ref} is not a function or a class.")
    return found
