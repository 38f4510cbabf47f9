"""Replaces one text in a suite's file, and leaves every other character as it is."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import indent

from ruamel.yaml import YAML
from ruamel.yaml.nodes import Node, ScalarNode

from redraft.contracts.errors import BadInput, KeyPath
from redraft.experiments.suite_edits import edited
from redraft.readers.yaml_tree import parse_yaml

_HEADERS_COMMENT = re.compile(r"[|>]\S*([ \t]+#.*)")


def _entry(root: Node, keys: KeyPath) -> tuple[Node, Node] | None:
    """The nodes of the last key and of its value, or None if the file does not spell that key out."""
    key_node, node = root, root
    for key in keys:
        if isinstance(key, int):
            node = node.value[key]
        elif found := [pair for pair in node.value if pair[0].value == key]:
            key_node, node = found[0]
        else:
            return None
    return key_node, node


def _spellings(old: str, new: str, column: int) -> Iterator[str]:
    """The ways to write a text in place of `old`, with the most readable first."""
    header, after = _HEADERS_COMMENT.match(old), old[len(old.rstrip()) :]
    comment = header[1] if header else ""
    if "\n" in new:
        lines = indent(new.rstrip("\n"), " " * (column + 2))
        yield f"|{'' if new.endswith(chr(10)) else '-'}{comment}\n{lines}{after}"
    yield json.dumps(new, ensure_ascii=False) + comment + after


def with_text(source: str, path: Path, keys: KeyPath, new: str) -> str:
    """The file's source with a new text at these keys. Raises BadInput if that would change anything else."""
    wanted = edited(parse_yaml(source, path).data, [(keys, new)])
    is_json = path.suffix == ".json"
    entry = _entry(YAML(typ="safe", pure=True).compose(source.replace("\t", " ") if is_json else source), keys)
    if entry and isinstance(entry[1], ScalarNode):
        start, end = entry[1].start_mark.index, entry[1].end_mark.index
        for spelling in _spellings(source[start:end], new, entry[0].start_mark.column):
            written = source[:start] + spelling + source[end:]
            with suppress(BadInput):
                if parse_yaml(written, path).data == wanted:
                    return written
    raise BadInput(
        f"{path} shares that prompt with another place, as with an anchor, so it is left as it is. "
        "Make the change by hand."
    )
