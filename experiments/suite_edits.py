"""Changes values in a suite's file, and keeps its comments."""

import io
import json
from codecs import BOM_UTF8
from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import LiteralScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from redraft.contracts.errors import BadInput, KeyPath
from redraft.contracts.suite import Suite
from redraft.readers.files import read_text
from redraft.readers.suite import read_suite
from redraft.readers.yaml_tree import parse_yaml


def _styled(value: Any) -> Any:
    if isinstance(value, dict):
        mapping = CommentedMap(value)
        mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list):
        sequence = CommentedSeq(value)
        sequence.fa.set_flow_style()
        return sequence
    return LiteralScalarString(value) if isinstance(value, str) and "\n" in value else value


def _dumped(data: Any, indent: int | None = None, offset: int | None = None) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=indent, offset=offset)
    yaml.dump(data, text)
    return text.getvalue()


def yaml_entry(key: str, value: Any) -> str:
    return _dumped({key: _styled(value)}).rstrip()


def _put(data: Any, path: KeyPath, value: Any) -> None:
    """Sets a value, or removes it if it is None. The position just past a list's end adds to the list."""
    for key, following in pairwise(path):
        data = data[key] if isinstance(key, int) else data.setdefault(key, [] if isinstance(following, int) else {})
    if value is None:
        del data[path[-1]]
    elif path[-1] == len(data):
        data.append(value)
    else:
        data[path[-1]] = value


def edited(data: Any, edits: Sequence[tuple[KeyPath, Any]]) -> Any:
    """A copy of a suite's data with these edits."""
    data = deepcopy(data)
    for keys, value in edits:
        _put(data, keys, deepcopy(value))
    return data


def edit_suite(path: Path, edits: Sequence[tuple[KeyPath, Any]]) -> None:
    text = read_text(path)
    wanted = edited(parse_yaml(text, path).data, edits)
    _, indent, offset = load_yaml_guess_indent(text)
    yaml = YAML()
    yaml.preserve_quotes = True
    document = yaml.load(text)
    for keys, value in edits:
        _put(document, keys, _styled(value))
    written = (
        json.dumps(wanted, indent=2, ensure_ascii=False) + "\n"
        if path.suffix == ".json"
        else _dumped(document, indent, offset)
    )
    # An alias would carry an edit to other places.
    if parse_yaml(written, path).data != wanted:
        raise BadInput(
            f"{path} cannot be edited without changing more, so it is left as it is. Make the change by hand."
        )
    replace_file(path, written)


def require_unchanged(path: Path, tested: Suite) -> None:
    """Raises BadInput unless the suite's file still has the pipeline and the checks that were tested."""
    parts = {"models", "steps", "checks", "judges", "routes", "stop"}
    if read_suite(path).suite.model_dump(include=parts) != tested.model_dump(include=parts):
        raise BadInput(f"{path} has changed since it was tested, so it is left as it is. Make the change by hand.")


def replace_file(path: Path, text: str) -> None:
    """Replaces a file's text all at once, and keeps its line ends, any byte order mark and its permissions."""
    draft, old = path.with_name(f".{path.name}.new"), path.read_bytes()
    draft.write_text(
        text, "utf-8-sig" if old.startswith(BOM_UTF8) else "utf-8", newline="\r\n" if b"\r\n" in old else "\n"
    )
    draft.chmod(path.stat().st_mode)
    draft.replace(path)
