"""promptfoo's assertions as checks and as a judge's criteria. One with no equivalent becomes a check that errs."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import regex

from redraft.contracts.errors import TrialFailed
from redraft.contracts.templates import Template, as_text, printable
from redraft.readers.promptfoo.config import Config, Node, NotCarried, template_of

Keys = dict[str, Any]

EMBEDDER = "embedder"
_KNOWN_KEYS = {"type", "value", "threshold", "weight", "metric", "assert"}
_RUBRICS = {
    "llm-rubric": "Does the output meet this rubric? {value}",
    "g-eval": "Does the output meet these criteria? {value}",
    "model-graded-closedqa": "Does the output meet this criterion? {value}",
    "factuality": "Is the output free of statements that disagree with this reference? {value}",
    "model-graded-factuality": "Is the output free of statements that disagree with this reference? {value}",
    "answer-relevance": "Does the output answer this question? {{{{ query }}}}",
    "context-faithfulness": "Is every claim in the output supported by this context? {{{{ context }}}}",
}
_SCORED_THERE = ("g-eval", "answer-relevance", "context-faithfulness")
_SHORT_FORM = re.compile(r"((?:not-)?[a-z][a-z0-9-]*)(?:\((\d*\.?\d+)\))?(?::(.*))?", re.DOTALL)
_OTHER_TYPES = {"javascript", "python", "ruby", "webhook", "perplexity", "perplexity-score", "classifier", "moderation"}
_OTHER_TYPES |= {"contains-sql", "contains-xml", "contains-html", "is-html", "gleu", "meteor", "finish-reason", "pi"}
_OTHER_TYPES |= {"context-recall", "context-relevance", "is-valid-openai-tools-call", "is-valid-function-call"}


class Converted(NamedTuple):
    checks: list[Keys]
    criteria: list[Keys]


def _templates(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _templates(item) for key, item in value.items()}
    return (
        list(map(_templates, value))
        if isinstance(value, list)
        else template_of(value)
        if isinstance(value, str)
        else value
    )


def _text(value: Any) -> str:
    if value is None or value == "" or isinstance(value, dict | list):
        raise NotCarried("its `value` must be text, and not empty")
    return template_of(as_text(value))


def _texts(value: Any) -> list[str]:
    parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    return [_text(part) for part in (parts if isinstance(parts, list) and parts else [parts])]


def _pattern(value: Any) -> str:
    """In JavaScript `$` is only the very end, and `\\d`, `\\w` and `\\b` are of ASCII."""
    if not isinstance(value, str) or "{{" in value:
        raise NotCarried("its pattern is no plain text")
    pattern = re.sub(r"(\\.|\[(?:\\.|[^\]])*\])|\$", lambda found: found[1] or r"\Z", value)
    try:
        regex.compile(pattern := "(?a)" * bool(re.search(r"\\[dwbDWB]", value)) + pattern)
    except regex.error as error:
        raise NotCarried(f"its pattern cannot be read here: {error}") from None
    return pattern


def _bounds(value: Any) -> Keys:
    return (
        {key: value[key] for key in ("min", "max") if key in value}
        if isinstance(value, dict)
        else {"min": value, "max": value}
    )


def _limit(threshold: Any) -> float:
    if not isinstance(threshold, int | float):
        raise NotCarried("it has no `threshold`")
    return threshold


def _contains(**more: Any) -> Callable[[Any, Any], Keys]:
    return lambda value, _: (
        {"kind": "contains", "value": (_texts if "match" in more else _text)(value), "verbatim": True} | more
    )


def _scored(kind: str, usual: float, **more: Any) -> Callable[[Any, Any], Keys]:
    def keys(value: Any, threshold: Any) -> Keys:
        references = list(map(_text, value)) if isinstance(value, list) else _text(value)
        return {"kind": kind, "value": references, "min": usual if threshold is None else threshold, **more}

    return keys


def _with_schema(kind: str, value: Any) -> Keys:
    if not isinstance(value, dict):
        raise NotCarried("its schema is no mapping")
    return {"kind": kind, "schema": value}


def _plain(kind: str, **more: Any) -> Callable[[Any, Any], Keys]:
    def keys(value: Any, _: Any) -> Keys:
        if value is not None:
            raise NotCarried("the settings under its `value` have no equivalent")
        return {"kind": kind, **more}

    return keys


_CHECKS: Mapping[str, Callable[[Any, Any], Keys]] = {
    "equals": lambda value, _: {"kind": "equals", "value": _templates(value), "verbatim": True},
    "contains": _contains(),
    "icontains": _contains(ignore_case=True),
    "contains-any": _contains(match="any"),
    "contains-all": _contains(match="all"),
    "icontains-any": _contains(match="any", ignore_case=True),
    "icontains-all": _contains(match="all", ignore_case=True),
    "starts-with": lambda value, _: {"kind": "starts_with", "value": _text(value), "verbatim": True},
    "regex": lambda value, _: {"kind": "regex", "pattern": _pattern(value)},
    "is-json": lambda v, _: (
        ({"kind": "valid_json"} if v is None else _with_schema("json_schema", v)) | {"verbatim": True}
    ),
    "contains-json": lambda v, _: {"kind": "contains_json"} if v is None else _with_schema("contains_json", v),
    "is-xml": _plain("valid_xml", verbatim=True),
    "is-sql": _plain("valid_sql", dialect="mysql"),
    "is-refusal": _plain("refusal"),
    "word-count": lambda value, _: {"kind": "word_count", **_bounds(value)},
    "levenshtein": lambda value, most: {
        "kind": "edit_distance",
        "value": _text(value),
        "max": 5 if most is None else most,
    },
    "cost": lambda _, most: {"kind": "cost", "max": _limit(most)},
    "latency": lambda _, most: {"kind": "latency", "max": _limit(most) / 1000},
    "rouge-n": _scored("rouge", 0.75),
    "bleu": _scored("bleu", 0.5),
    "similar": _scored("similarity", 0.75, model=EMBEDDER),
}
_DIFFERENCES = {
    "is-sql": "another parser reads the SQL, so they may differ on unusual syntax",
    "is-refusal": "refusals are known by other phrases here",
    "word-count": "a lone mark, such as a dash, is no word here",
    "levenshtein": "space around the text, and the kind of a quotation mark, count as no edit here",
    "rouge-n": "another library works out the score, which may differ a little",
    "bleu": "SacreBLEU splits and smooths in another way, so check the threshold",
}


def from_cell(text: str) -> Keys:
    """An `__expected` cell: `type: value`, `type(threshold): value`, or else text that the output must equal."""
    text = re.sub(r"^(grade):", "llm-rubric:", re.sub(r"^(fn|eval):", "javascript:", text))
    if text.startswith("file://") and text.partition(":")[2].partition(":")[0].endswith((".py", ".js")):
        return {"type": "python" if ".py" in text else "javascript", "value": text}
    found = _SHORT_FORM.fullmatch(text)
    if not found or found[1].removeprefix("not-") not in {*_CHECKS, *_RUBRICS, *_OTHER_TYPES}:
        return {"type": "equals", "value": text}
    threshold = found[2] and (float(found[2]) if "." in found[2] else int(found[2]))
    # In a table, `similar` has a threshold of its own.
    threshold = 0.8 if threshold is None and found[1].endswith("similar") else threshold
    return {"type": found[1], "value": found[3].strip() if found[3] else None, "threshold": threshold}


def unwritten(reason: str) -> Keys:
    return {"kind": "unwritten", "reason": reason}


def _criterion(config: Config, node: Node, kind: str, fields: Mapping[str, Any] | None) -> Keys:
    """A case's criteria are not templates, so with its `fields` they are filled in now."""
    value = config.content(node["value"])
    if value is None and "{value}" in _RUBRICS[kind]:
        raise NotCarried("it has no `value`")
    ask = template_of(
        _RUBRICS[kind].format(value="; ".join(map(as_text, value)) if isinstance(value, list) else as_text(value))
    )
    if node["threshold"] or kind in _SCORED_THERE:
        config.differs(
            node, f"`{kind}` is decided by a score there. A judge says pass or fail, so it has no threshold."
        )
    try:
        ask = ask if fields is None else Template(ask).render({"case": printable(dict(fields))})
    except TrialFailed as error:
        raise NotCarried(str(error)) from None
    return {"ask": ask, "evidence": "absence"}


def _one(config: Config, node: Node, fields: Mapping[str, Any] | None) -> Converted:
    given = str(node["type"].value)
    kind, negated = given.removeprefix("not-"), {"negate": True} if given.startswith("not-") else {}
    if idle := [name for name in node.names() if name not in _KNOWN_KEYS | {"provider"} and node[name]]:
        raise NotCarried(f"its `{idle[0]}` has no equivalent")
    if node["provider"]:
        config.differs(
            node["provider"], "Every assertion uses the suite's one grader or embedder, and not this provider."
        )
    weight = node["weight"].value
    shared = negated | ({"soft": True} if weight == 0 else {})
    if kind == "assert-set":
        return weighted(config, node, node["assert"].items(), node["threshold"].value, fields, weight)
    if kind in _RUBRICS:
        return Converted([], [_criterion(config, node, kind, fields) | shared])
    if kind not in _CHECKS:
        raise NotCarried("it is code" if kind in ("javascript", "python", "ruby") else "no check here does that")
    if kind in _DIFFERENCES:
        config.differs(node, f"`{kind}`: {_DIFFERENCES[kind]}.")
    keys = _CHECKS[kind](config.content(node["value"]), node["threshold"].value)
    return Converted([keys | shared | ({"weight": weight} if weight not in (None, 0, 1) else {})], [])


def converted(config: Config, nodes: list[Node], fields: Mapping[str, Any] | None) -> Converted:
    found = Converted([], [])
    for given in nodes:
        try:
            each = [_one(config, node, fields) for tree in config.trees(given) for node in tree.items()]
        except NotCarried as why:
            name = f"`{given['type'].value}`" if given["type"] else "This assertion"
            config.lose(given, f"{name} is not carried over: {why}. Its trials end as errors until you replace it.")
            each = [Converted([unwritten(f"{name.strip('`')} at {given.place}")], [])]
        for part in each:
            found.checks.extend(part.checks)
            found.criteria.extend(part.criteria)
    return found


def weighted(
    config: Config, owner: Node, nodes: list[Node], threshold: Any, fields: Mapping[str, Any] | None, weight: Any = None
) -> Converted:
    """With a threshold, the share of the weight that passes decides. Without one, each assertion must pass."""
    checks, criteria = converted(config, nodes, fields)
    scored = [check for check in checks if not check.get("soft")]
    if threshold is not None and any(not each.get("soft") for each in criteria):
        config.differs(
            owner, "A judge's verdict cannot offset a check here, so in place of this threshold all must pass."
        )
        threshold = None
    if weight == 0:
        return Converted([each | {"soft": True} for each in checks], [each | {"soft": True} for each in criteria])
    if not scored or (threshold is None and not (owner["type"] and len(scored) > 1)):
        return Converted(checks, criteria)
    if threshold is not None and any(check["kind"] in ("rouge", "bleu", "similarity", "weighted") for check in scored):
        config.differs(owner, "Towards this threshold each assertion counts as 0 or 1, and not by its own score.")
    group = {"kind": "weighted", "min": 1 if threshold is None else threshold, "of": scored}
    return Converted([group | ({"weight": weight} if weight else {}), *(c for c in checks if c.get("soft"))], criteria)
