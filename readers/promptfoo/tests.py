"""promptfoo's tests, wherever they are written, as one list."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from redraft.contracts.errors import BadInput
from redraft.readers.names import SourceRow
from redraft.readers.promptfoo.assertions import from_cell
from redraft.readers.promptfoo.config import Config, Node, NotCarried
from redraft.readers.rows import read_rows

_TEST_KEYS = {"description", "vars", "assert", "threshold", "options", "metadata"}
_OPTIONS = {"provider", "disableVarExpansion"}
_EXPECTED = re.compile(r"__expected\d*")
_KNOWN_COLUMNS = re.compile(r"__(expected\d*|description|prefix|suffix|threshold|metric|metadata:.*)")


class Test(NamedTuple):
    node: Node
    description: str | None
    variables: dict[str, Any]
    assertions: list[Node]
    threshold: Any
    obstacle: str | None
    """What would have changed its input or output, so that its assertions cannot be trusted without it."""


def _from_table(config: Config, row: SourceRow) -> Node:
    fields = row.fields
    test: dict[str, Any] = {
        "vars": {name: value for name, value in fields.items() if not name.startswith("__")},
        "assert": [from_cell(str(v).strip()) for k, v in fields.items() if _EXPECTED.fullmatch(k) and str(v).strip()],
        "description": fields.get("__description") or None,
        "options": {key: fields[f"__{key}"] for key in ("prefix", "suffix") if fields.get(f"__{key}")},
    }
    node = Node(test, config.root.tree, (), row.place)
    if threshold := fields.get("__threshold"):
        try:
            test["threshold"] = float(threshold)
        except ValueError:
            raise BadInput(f"{row.place}: `__threshold` is {threshold!r}, which is no number.") from None
    for name in fields:
        if name.startswith("__") and fields[name] and not _KNOWN_COLUMNS.fullmatch(name):
            test["options"][name] = fields[name]
    return node


def _listed(config: Config, given: Node, wanted: set[str]) -> Iterator[Node]:
    for node in given.items():
        try:
            if not isinstance(node.value, str):
                yield from config.trees(node)
                continue
            for path in config.paths(node):
                if path.suffix.lower() in (".yaml", ".yml", ".json"):
                    for tree in config.trees(Node(f"file://{path.resolve()}", node.tree, node.path)):
                        yield from tree.items()
                elif path.suffix.lower() == ".jsonl":
                    yield from (Node(row.fields, node.tree, (), row.place) for row in read_rows(path))
                else:
                    yield from (_from_table(config, row) for row in read_rows(path, wanted))
        except NotCarried as why:
            config.lose(node, f"These tests are left out: {why}.")


def _variables(config: Config, node: Node) -> dict[str, Any]:
    return {name: config.content(tree[name]) for tree in config.trees(node) for name in tree.names()}


def _expanded(variables: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A list of texts stands for one test with each."""
    choices = [
        value if isinstance(value, list) and value and all(isinstance(each, str) for each in value) else [value]
        for value in variables.values()
    ]
    return (dict(zip(variables, chosen, strict=True)) for chosen in itertools.product(*choices))


def _obstacle(config: Config, node: Node) -> str | None:
    found = [node[name] for name in node.names() if name not in _TEST_KEYS]
    found += [node["options"][name] for name in node["options"].names() if name not in _OPTIONS]
    for each in filter(None, found):
        config.lose(each, f"`{each.path[-1]}` has no equivalent. The trials that it applies to end as errors.")
    return next((f"`{each.path[-1]}` at {each.place}" for each in found if each), None)


def tests_in(config: Config, default: Node, wanted: set[str]) -> list[Test]:
    """`wanted` are the variables that the prompts read. Without `tests`, there is one with none of its own."""
    given = list(_listed(config, config.root["tests"], wanted)) if config.root["tests"] else [Node({}, default.tree)]
    groups = [[node] for node in given] if config.root["tests"] or not config.root["scenarios"] else []
    for scenario in (
        each for node in config.root["scenarios"].items() for t in config.trees(node) for each in t.items()
    ):
        inner = list(_listed(config, scenario["tests"], wanted))
        groups += [[shared, node] for shared in scenario["config"].items() for node in inner]
    tests, everywhere = [], _obstacle(config, default)
    for group in groups:
        layers = [default, *group]
        obstacle = next(filter(None, [*(_obstacle(config, each) for each in group), everywhere]), None)
        try:
            variables = {name: value for each in layers for name, value in _variables(config, each["vars"]).items()}
        except NotCarried as why:
            config.lose(group[-1], f"This test is left out: {why}.")
            continue
        whole = any(each["options"]["disableVarExpansion"].value for each in layers)
        threshold = next((each["threshold"].value for each in reversed(layers) if each["threshold"]), None)
        assertions, description = [a for each in group for a in each["assert"].items()], group[-1]["description"].value
        for each in [variables] if whole else _expanded(variables):
            tests.append(Test(group[-1], description, each, assertions, threshold, obstacle))
    return tests
