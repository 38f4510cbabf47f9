"""A suite's `matrix`: the paths that it varies, and the suite of each combination."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from redraft.contracts.base import shorten
from redraft.contracts.errors import Problem, suggest
from redraft.contracts.suite import Suite
from redraft.contracts.templates import as_text

MOST_VARIANTS = 64
# The variants take the same cases under one budget, and are set up and scheduled together.
_SHARED = (
    *("name", "cases", "hidden", "cluster", "tenant", "case_checks"),
    *("budget", "lifespan", "schedule", "alerts", "on_regression", "matrix", "rank_by"),
)


def _place(parent: Any, key: str) -> str | int:
    """The key or index that a part of a path names. A list's entry is named by its id. Raises ValueError."""
    if isinstance(parent, dict):
        return key
    if not isinstance(parent, list):
        raise ValueError(f"what stands before '{key}' has no keys.")
    ids = [each.get("id") if isinstance(each, dict) else None for each in parent]
    if key not in ids:
        raise ValueError(f"nothing there has the id '{key}'. {suggest(key, filter(None, ids))}")
    return ids.index(key)


def _put(data: dict[str, Any], path: str, value: Any, only_if_unset: bool = False) -> None:
    parent: Any = data
    *way, last = path.split(".")
    for depth, key in enumerate(way):
        if way[0] == "models" and depth == 1 and key not in parent:
            raise ValueError(f"there is no model called '{key}'. {suggest(key, parent)}")
        place = _place(parent, key)
        parent = parent.setdefault(place, {}) if isinstance(parent, dict) else parent[place]
    place, value = _place(parent, last), copy.deepcopy(value)
    if isinstance(parent, list) and isinstance(value, dict):
        value = {"id": last, **value}
    if not (only_if_unset and (isinstance(parent, list) or place in parent)):
        parent[place] = value


def _named(values: list[Any] | dict[str, Any]) -> dict[str, Any]:
    if isinstance(values, dict):
        return values
    names = [shorten(" ".join(as_text(value).split()), 40) for value in values]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return dict(zip(names, values, strict=True))


def _plain(value: Any) -> Any:
    """A deep copy made of plain dicts and lists. Callables in it are not copied."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def with_first_values(data: Mapping[str, Any]) -> dict[str, Any]:
    """Fills in each unset key with its first value in the matrix, so that it need not be written twice."""
    filled: dict[str, Any] = _plain(data)
    for path, values in data["matrix"].items():
        if isinstance(values, list | dict) and values and str(path).partition(".")[0] in Suite.model_fields:
            with suppress(ValueError):  # reported at its own line
                _put(filled, str(path), next(iter(_named(values).values())), only_if_unset=True)
    return filled


def matrix_problems(suite: Suite) -> Iterator[Problem]:
    if (size := math.prod(map(len, suite.matrix.values()))) > MOST_VARIANTS:
        yield Problem(("matrix",), f"it has {size:,} combinations, and {MOST_VARIANTS} is the limit.")
    if suite.matrix and suite.on_regression and suite.on_regression.model:
        yield Problem(("on_regression", "model"), "a matrix has several sets of prompts, and `improve` takes one.")
    for path in suite.matrix:
        if (top := path.partition(".")[0]) in _SHARED:
            yield Problem(("matrix", path), f"all variants share `{top}`, so it cannot vary.")
        elif top not in Suite.model_fields:
            yield Problem(("matrix", path), f"a suite has no key '{top}'. {suggest(top, Suite.model_fields)}")
        else:
            try:
                _put(suite.as_data(), path, None)
            except ValueError as error:
                yield Problem(("matrix", path), str(error))


def combinations(suite: Suite) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    """Yields each combination as the names of its values by path, and its suite as data. Raises ValueError."""
    for chosen in itertools.product(*(_named(values).items() for values in suite.matrix.values())):
        data, picks = suite.as_data(), dict(zip(suite.matrix, chosen, strict=True))
        for path in sorted(picks, key=lambda path: path.count(".")):  # a whole model before one of its keys
            _put(data, path, picks[path][1])
        yield {path: name for path, (name, _) in picks.items()}, data
