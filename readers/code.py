"""Users' Python beside a suite, and the other files that it names: finding, hashing and loading them."""

import ast
import glob
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

from redraft.contracts.base import digest
from redraft.contracts.code import ClientRef, CodeRef, FilePattern
from redraft.contracts.errors import suggest
from redraft.readers.files import CannotOpen, content_hash, read_bytes, unreadable

# The files behind the modules that suites have loaded, each with the folder it was found under and its hash then.
_LOADED: dict[Path, tuple[Path, str]] = {}


def _source(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next((path for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py") if path.is_file()), None)


@lru_cache(maxsize=256)
def _imports_in(source: bytes) -> tuple[ast.Import | ast.ImportFrom, ...]:
    """The import statements of a file. They are cached, since every step and check may lead to the same files."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ()  # loading it says where
    return tuple(node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))


def _imported_by(path: Path, folder: Path) -> Iterator[Path]:
    for node in _imports_in(read_bytes(path)):
        if isinstance(node, ast.Import):
            root, names = folder, [alias.name for alias in node.names]
        else:
            root = path.parents[min(node.level, len(path.parents)) - 1] if node.level else folder
            names = [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
        for parts in (name.split(".") for name in names):
            yield from filter(None, (_source(root, ".".join(parts[: end + 1])) for end in range(len(parts))))


def _with_imports(first: Path | None, folder: Path) -> list[Path]:
    """The file, and all that it imports from beside the suite. An installed package's files are left out."""
    found = [first] if first else []
    for path in found:
        found += [imported for imported in dict.fromkeys(_imported_by(path, folder)) if imported not in found]
    return found


def _roots(folder: Path) -> list[Path]:
    """Where modules are looked for: beside the suite, in the project that holds it, and where the command is run."""
    project = next((each for each in (folder, *folder.parents) if (each / "pyproject.toml").is_file()), folder)
    places = (folder, project, project / "src", Path.cwd(), Path.cwd() / "src")
    return [place for place in dict.fromkeys(places) if place.is_dir()]


def _own_sources(folder: Path, module: str) -> list[Path]:
    return next(filter(None, (_with_imports(_source(root, module), root) for root in _roots(folder.resolve()))), [])


def python_sources(folder: Path, file: str) -> list[Path]:
    """A Python file that a suite names, and those of the user's own that it imports."""
    folder = folder.resolve()
    path = folder / Path(file).expanduser()  # which need not spell a module's name, as ../common.py does not
    if path.is_file():
        path = Path(os.path.normpath(path))  # a script also imports from its own folder
        return list(dict.fromkeys(each for root in (folder, path.parent) for each in _with_imports(path, root)))
    return _own_sources(folder, file.removesuffix(".py").replace("/", "."))


def code_hash(folder: Path, file: str) -> str:
    return digest(list(map(content_hash, python_sources(folder, file))))


def _forget_outdated(roots: list[Path]) -> None:
    """One process may run several suites that each have an `app.py`, or one suite before and after an edit."""
    if all(root in roots and path.is_file() and content_hash(path) == was for path, (root, was) in _LOADED.items()):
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
    if ref.target is not None:
        return ref.target
    if not ref.is_importable:
        raise CannotOpen(f"{ref} was given as a callable, and cannot be imported by that name. Start a new run.")
    roots = _roots(folder := folder.resolve())
    _forget_outdated(roots)
    sources = _own_sources(folder, ref.module)
    for path in set(sources) - _LOADED.keys():
        _LOADED[path] = next(root for root in roots if _source(root, ref.module)), content_hash(path)
        # Bytecode is trusted by its size and second, which a quick edit can leave the same.
        Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    sys.path += [str(root) for root in roots if str(root) not in sys.path]
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(ref.module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not sources:
            raise unreadable(folder / ref.file, FileNotFoundError()) from None
        raise CannotOpen(f"{ref.file} cannot be imported: {where_it_failed(error)}") from None
    # Further from the suite, an installed copy of the module may rightly come first.
    if _source(folder, ref.module) and Path(module.__file__ or "").resolve() != sources[0].resolve():
        raise CannotOpen(f"Python already has a module called '{ref.module}'. Give {ref.file} another name.")
    try:
        found = reduce(getattr, ref.name.split("."), module)
    except AttributeError:
        public = [name for name, value in vars(module).items() if ref.can_name(value) and not name.startswith("_")]
        raise CannotOpen(f"{ref.file} has nothing called '{ref.name}'. {suggest(ref.name, public)}") from None
    if not callable(found) and not isinstance(ref, ClientRef):
        raise CannotOpen(f"{ref} is not a function or a class.")
    return found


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
