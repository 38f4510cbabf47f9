"""A promptfoo config's prompts, providers and tests as a suite's keys and its cases."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import regex

from redraft.contracts.errors import BadInput
from redraft.contracts.secrets import public_url
from redraft.contracts.templates import Template
from redraft.readers.files import read_text
from redraft.readers.promptfoo.assertions import EMBEDDER, Converted, Keys, converted, unwritten, weighted
from redraft.readers.promptfoo.config import Config, Node, NotCarried, Remark, template_of
from redraft.readers.promptfoo.tests import Test, tests_in
from redraft.readers.yaml_tree import parse_yaml

_TOP_KEYS = {
    "description",
    "prompts",
    "providers",
    "targets",
    "tests",
    "defaultTest",
    "scenarios",
    "assertionTemplates",
}
_SERVERS: dict[str, Keys] = {
    "ollama": {"base_url": "http://localhost:11434/v1", "price": {"input": 0, "output": 0}},
    "openrouter": {"base_url": "https://openrouter.ai/api/v1", "api_key_env": "OPENROUTER_API_KEY"},
    "groq": {"base_url": "https://api.groq.com/openai/v1", "api_key_env": "GROQ_API_KEY"},
}
_SETTINGS = {
    **{name: name for name in ("temperature", "seed", "max_tokens")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), "max_tokens"),
    "apiBaseUrl": "base_url",
    "apiKeyEnvar": "api_key_env",
}
_PARAMS = {"top_p", "top_k", "stop", "stop_sequences", "frequency_penalty", "presence_penalty", "reasoning_effort"}
_PARAMS |= {"reasoning", "thinking", "response_format"}
_OWN_FIELDS = ("asserts", "rubric")


class Imported(NamedTuple):
    suite: Keys
    cases: list[Keys]
    remarks: list[Remark]


def _slug(text: object, fallback: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "_", str(text or "").lower()).strip("_")[:48].strip("_")
    return slug if slug[:1].isalpha() else f"{fallback}_{slug}".strip("_")


def _case_id(test: Test, number: int) -> str:
    words = regex.findall(r"\w+", str(test.description or test.variables.get("id") or "").lower())
    return "_".join(words)[:48].strip("_") or f"test_{number}"


def _apart(names: Sequence[str]) -> list[str]:
    """A name that is repeated gets a number."""
    seen, apart = Counter[str](), list[str]()
    for name in names:
        while (numbered := name + f"_{seen[name] + 1}" * bool(seen[name])) in apart:
            seen[name] += 1
        apart.append(numbered)
    return apart


def _address(config: Config, maker: str) -> Keys:
    """promptfoo takes one from the environment. Without it, a gateway's key and prompts would go to the maker."""
    variable = f"{maker.upper()}_BASE_URL"
    if maker in _SERVERS or not (url := config.root["env"][variable].value or os.environ.get(variable)):
        return {}
    config.differs(config.root, f"{variable} is set, so it is written into the suite as `base_url`.")
    return {"base_url": public_url(str(url)), "api_key_env": f"{maker.upper()}_API_KEY"}


def _model(config: Config, node: Node) -> tuple[str, Keys]:
    """Raises NotCarried."""
    if not node["id"] and len(node.names()) == 1:  # the id as the key
        given, node = node.names()[0], node[node.names()[0]]
    else:
        given = str(node["id"].value if node["id"] else node.value)
    maker, _, rest = given.partition(":")
    api, _, named = rest.partition(":")
    api, name = (
        (api, named) if api in ("chat", "responses", "messages", "embedding", "embeddings") and named else ("", rest)
    )
    if (
        maker not in ("openai", "anthropic", *_SERVERS)
        or not name
        or name.startswith(("completion:", "assistant:", "image:"))
    ):
        raise NotCarried(f"the provider {given} has no equivalent. See the steps `python`, `http` and `command`")
    model: Keys = {
        "provider": "anthropic" if maker == "anthropic" else "openai",
        "model": name,
        **_SERVERS.get(maker, {}),
        **({} if node["config"]["apiBaseUrl"] else _address(config, maker)),
    }
    if maker != "anthropic" and api:
        model["api"] = "embeddings" if api.startswith("embedding") else api
    settings = node["config"]
    for key in settings.names():
        if key in _SETTINGS:
            model[_SETTINGS[key]] = settings[key].value
        elif key in _PARAMS:
            model.setdefault("params", {})[key] = config.content(settings[key])
        else:
            remedy = " Put the key in the environment, and name it as `api_key_env`." * (key == "apiKey")
            config.lose(settings[key], f"The provider's `{key}` is left out.{remedy}")
    if "base_url" in model and maker in ("openai", "anthropic") and "api_key_env" not in model:
        config.differs(node, "No key is sent to this address until you name its variable as `api_key_env`.")
    config.lose_others(node, {"id", "label", "config"})
    return str(node["label"].value or name), model


def _models(config: Config, given: Node) -> dict[str, Keys]:
    found = []
    for listed in given.items():
        try:
            found += [_model(config, node) for tree in config.trees(listed) for node in tree.items()]
        except NotCarried as why:
            config.lose(listed, f"This provider is left out: {why}.")
    return dict(zip(_apart([name for name, _ in found]), (model for _, model in found), strict=True))


def _step(written: Any) -> Keys:
    """From a prompt's text, or its messages."""
    if isinstance(written, str) and re.match(r'\s*\[\s*\{\s*"(role|content)"|\s*- role:', written):
        written = parse_yaml(written.replace("\t", " "), Path("a prompt")).data
    if isinstance(written, str):
        return {"prompt": template_of(written)}
    roles = (
        [each.get("role") if isinstance(each, dict) else None for each in written] if isinstance(written, list) else []
    )
    if roles not in (["user"], ["system", "user"]) or not all(isinstance(each.get("content"), str) for each in written):
        raise NotCarried("a model step takes one user message of text, after at most one system message")
    return {"prompt" if each["role"] == "user" else "system": template_of(each["content"]) for each in written}


def _prompts_of(config: Config, node: Node, label: str | None) -> Iterator[tuple[str, Keys]]:
    if isinstance(node.value, dict):
        config.lose_others(node, {"id", "label", "raw"})
        yield from _prompts_of(config, node["raw"] or node["id"], node["label"].value)
    elif node.is_file or re.fullmatch(r"[\w./*-]+\.(txt|md|j2|json|ya?ml|js|py)(:\w+)?", str(node.value)):
        for path in config.paths(node):
            text = read_text(path)
            parts = re.split(r"(?m)^---[ \t]*$", text) if path.suffix == ".txt" else [text]
            yield from ((label or path.stem, _step(part.strip())) for part in parts if part.strip())
    else:
        yield label or "prompt", _step(node.value)


def _prompts(config: Config) -> dict[str, Keys]:
    given, found = config.root["prompts"], list[tuple[str, Keys]]()
    labelled = [(Node(path, given.tree, (*given.path, path)), given[path].value) for path in given.names()]
    for node, label in labelled or [(each, None) for each in given.items()]:
        try:
            found += _prompts_of(config, node, label)
        except NotCarried as why:
            config.lose(node, f"This prompt is left out: {why}.")
    return dict(zip(_apart([name for name, _ in found]), (step for _, step in found), strict=True))


def _with_ids(found: list[Keys], fallback: str) -> list[Keys]:
    names = _apart([("not_" if each.get("negate") else "") + each.get("kind", fallback) for each in found])
    return [{"id": name, **each} for name, each in zip(names, found, strict=True)]


def _case(config: Config, test: Test, name: str, defaults: list[Node]) -> Keys:
    for taken in test.variables.keys() & set(_OWN_FIELDS):
        raise BadInput(f"{test.node.place}: the variable `{taken}` has a name that the cases need. Rename it.")
    checks, criteria = weighted(config, test.node, [*defaults, *test.assertions], test.threshold, test.variables)
    own = {"asserts": checks + ([unwritten(test.obstacle)] if test.obstacle else []), "rubric": criteria}
    return {"id": name} | test.variables | {key: value for key, value in own.items() if value}


def _default_test(config: Config) -> Node:
    try:
        return next(config.trees(config.root["defaultTest"]))
    except NotCarried as why:
        raise BadInput(f"{config.root['defaultTest'].place}: `defaultTest` applies to every test, and {why}.") from None


def _helpers(config: Config, default: Node, first: Keys, judged: bool, embeds: bool) -> dict[str, Keys]:
    named = default["options"]["provider"]
    apart = bool(named["text"] or named["embedding"])
    graders, embedders = _models(config, named["text"] if apart else named), _models(config, named["embedding"])
    if judged and not graders:
        config.differs(default, "No grader is named, so the first provider judges. Change `models.grader` to choose.")
    usual = {"provider": "openai", "model": "text-embedding-3-large"}
    grader = {
        key: value for key, value in first.items() if key in ("provider", "model", "base_url", "api_key_env", "price")
    }
    helpers = {"grader": next(iter(graders.values()), grader)} if judged else {}
    if embeds:
        helpers[EMBEDDER] = next(iter(embedders.values())) if embedders else usual | _address(config, "openai")
        helpers[EMBEDDER]["api"] = "embeddings"
    return helpers


def _fill_missing(config: Config, cases: list[Keys], tests: list[Test], read: set[str]) -> None:
    for case, test in zip(cases, tests, strict=True):
        for name in sorted(read - case.keys()):
            config.differs(test.node, f"This test has no `{name}`, so it is given an empty one, as promptfoo would.")
            case[name] = ""


def imported(path: Path) -> Imported:
    config = Config.read(path)
    root, default = config.root, _default_test(config)
    config.lose_others(root, _TOP_KEYS)
    prompts, models = _prompts(config), _models(config, root["providers"] or root["targets"])
    for what, found in (("prompt", prompts), ("provider", models)):
        if not found:
            reasons = "".join(f"\n{each.place}: {each.message}" for each in config.remarks if what in each.message)
            raise BadInput(f"{root.tree.path}: no {what} can be carried over, so there is nothing to run.{reasons}")
    mentions = [Template(text).mentions for step in prompts.values() for text in step.values()]
    read = {field for each in mentions for field in each.case_fields - each.optional_fields}
    if not (tests := tests_in(config, default, read)):
        raise BadInput(f"{root['tests'].place}: no test can be carried over.")
    # A threshold is over the default assertions too, so each case then has those among its own.
    defaults, in_cases = default["assert"].items(), any(test.threshold is not None for test in tests)
    shared = Converted([], []) if in_cases else converted(config, defaults, None)
    names = _apart([_case_id(test, number) for number, test in enumerate(tests, 1)])
    cases = [_case(config, test, name, defaults * in_cases) for test, name in zip(tests, names, strict=True)]
    _fill_missing(config, cases, tests, read)
    judges = [{"id": "every_case", "model": "grader", "criteria": _with_ids(shared.criteria, "rubric")}] * bool(
        shared.criteria
    )
    if any("rubric" in case for case in cases):
        judges.append(
            {"id": "own_rubric", "model": "grader", "case_criteria": "rubric", "when": "case.rubric is defined"}
        )
    first, step = next(iter(models.values())), {"kind": "model", "model": "writer"}
    embeds = f"'model': '{EMBEDDER}'" in str([shared.checks, [case.get("asserts") for case in cases]])
    matrix = {"models.writer": models} if len(models) > 1 else {}
    if len(prompts) > 1 and any("system" in each for each in prompts.values()):
        matrix["steps.reply"] = {name: step | each for name, each in prompts.items()}
    elif len(prompts) > 1:
        matrix["steps.reply.prompt"] = {name: each["prompt"] for name, each in prompts.items()}
    suite = {
        "name": _slug(root["description"].value or root.tree.path.resolve().parent.name, "suite").replace("_", "-"),
        "cases": "cases.yaml",
        "mode": "grade",
        "judge_all": True,
        "models": {"writer": first} | _helpers(config, default, first, bool(judges), embeds),
        "steps": [{"id": "reply"} | step | next(iter(prompts.values()))],
        "matrix": matrix,
        "checks": _with_ids(shared.checks, "check"),
        "case_checks": any("asserts" in case for case in cases) and "asserts",
        "judges": judges,
    }
    return Imported({key: value for key, value in suite.items() if value}, cases, list(dict.fromkeys(config.remarks)))
