"""The parts of a promptfoo config, each with the place that it came from."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateSyntaxError, meta

from redraft.contracts.errors import BadInput, KeyPath
from redraft.contracts.templates import Template
from redraft.readers.files import CannotOpen, read_text
from redraft.readers.yaml_tree import YamlTree, parse_yaml

FILE = "file://"
CODE_SUFFIXES = (".js", ".cjs", ".mjs", ".ts", ".py", ".rb", ".go", ".sh")
_JINJA = Environment(keep_trailing_newline=True)
_FILTERS = {"dump": "tojson", "load": "fromjson"}


class NotCarried(Exception):
    """Why something has no equivalent here."""


class Remark(NamedTuple):
    place: str
    message: str
    lost: bool
    """False where it was carried over, with a difference."""


@dataclass(frozen=True)
class Node:
    value: Any
    tree: YamlTree
    path: KeyPath = ()
    row: str | None = None
    """The place of a row of a table, which has no tree."""

    @property
    def place(self) -> str:
        return self.row or f"{self.tree.path}:{self.tree.line_of(self.path)}"

    def __getitem__(self, key: str) -> "Node":
        value = self.value.get(key) if isinstance(self.value, dict) else None
        return Node(value, self.tree, (*self.path, key), self.row)

    def __bool__(self) -> bool:
        return self.value is not None

    def names(self) -> list[str]:
        return list(self.value) if isinstance(self.value, dict) else []

    def items(self) -> list["Node"]:
        """A lone value is a list of one."""
        if isinstance(self.value, list):
            return [Node(each, self.tree, (*self.path, n), self.row) for n, each in enumerate(self.value)]
        return [self] if self else []

    @property
    def is_file(self) -> bool:
        return isinstance(self.value, str) and self.value.startswith(FILE)


@dataclass
class Config:
    root: Node
    remarks: list[Remark] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Config":
        root = _tree(path / "promptfooconfig.yaml" if path.is_dir() else path)
        if not (root["prompts"] or root["tests"]):
            raise BadInput(f"{root.place}: this is no promptfoo config: it has neither `prompts` nor `tests`.")
        return cls(root)

    def lose(self, node: Node, message: str) -> None:
        self.remarks.append(Remark(node.place, message, True))

    def differs(self, node: Node, message: str) -> None:
        self.remarks.append(Remark(node.place, message, False))

    def lose_others(self, node: Node, known: set[str]) -> None:
        for name in node.names():
            if name not in known and node[name].value not in (None, [], {}):
                self.lose(node[name], f"`{name}` has no equivalent, and is left out.")

    def paths(self, node: Node) -> list[Path]:
        """Raises NotCarried for code, and BadInput for a file that is not there."""
        name = str(node.value).removeprefix(FILE)
        if "://" in name or Path(name.partition(":")[0]).suffix in CODE_SUFFIXES:
            raise NotCarried(f"{node.value} is code or is elsewhere, and is not run or fetched")
        folder = self.root.tree.path.parent
        found = [name] if (folder / name).is_file() else sorted(glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
        if not found:
            raise CannotOpen(f"{node.place}: there is no file {folder / name}.")
        return [folder / each for each in found]

    def trees(self, node: Node) -> Iterator[Node]:
        """What a YAML or JSON file holds, or what a `$ref` in the config points to, or else the node itself."""
        if node.is_file:
            yield from map(_tree, self.paths(node))
        elif isinstance(pointer := node["$ref"].value, str):
            found = self.root
            for key in pointer.removeprefix("#/").split("/"):
                found = found[key]
            if not found:
                raise NotCarried(f"`$ref` points to {pointer}, which is not in this file")
            yield found
        else:
            yield node

    def content(self, node: Node) -> Any:
        """Of a value that may name a file."""
        if not node.is_file:
            return node.value
        path, *others = self.paths(node)
        if others or path.suffix.lower() in (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"):
            raise NotCarried(f"{node.value} is not one file of text")
        return _tree(path).value if path.suffix.lower() in (".json", ".yaml", ".yml") else read_text(path).strip()


def _tree(path: Path) -> Node:
    tree = parse_yaml(read_text(path).replace("\t", " ") if path.suffix == ".json" else read_text(path), path)
    return Node(tree.data, tree)


def template_of(text: str) -> str:
    """Nunjucks as Jinja, with each variable a field of the case. Raises NotCarried."""
    try:
        tokens, previous, pieces = list(_JINJA.lex(text)), "", []
        for _, kind, value in tokens:
            pieces.append(_FILTERS.get(value, value) if kind == "name" and previous == "|" else value)
            previous = previous if kind == "whitespace" else value
        free, previous = meta.find_undeclared_variables(_JINJA.parse("".join(pieces).replace("fromjson", "e"))), ""
        if "env" in free:
            raise NotCarried("it reads `env`, and templates here cannot read the environment")
        for place, (_, kind, value) in enumerate(tokens):
            if kind == "name" and value in free and previous not in (".", "|", "is"):
                pieces[place] = f"case.{value}"
            previous = previous if kind == "whitespace" else value
        return str(Template.parse("".join(pieces)))
    except (TemplateSyntaxError, ValueError) as error:
        raise NotCarried(f"its template is not valid Jinja: {error}") from None
