"""Finds the prompts of a suite that a model may rewrite, and makes the suite with other texts in their place."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from redraft.contracts.errors import BadInput, KeyPath, Problem, suggest
from redraft.contracts.steps import Step
from redraft.contracts.suite import Suite
from redraft.contracts.templates import Template, names_in
from redraft.engine.steps.conversation import ConversationStep
from redraft.engine.steps.prompted import Prompted
from redraft.engine.steps.python import PythonStep
from redraft.engine.steps.template import TemplateStep
from redraft.experiments.improve.report import Prompt
from redraft.experiments.improve.tags import own_words
from redraft.readers.files import read_text
from redraft.readers.suite import LoadedSuite

Texts = Mapping[str, str]
"""A text for each prompt, by the prompt's name."""

_PROMPT_SUFFIXES = (".txt", ".md", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl")
_PROMPT_NAME = re.compile(r"prompt|system|instruction|template|preamble|persona", re.IGNORECASE)
_FILE_NAME = re.compile(r"\S+\.\w{1,7}")
_FEWEST_WORDS = 5


def _in_step(step: Step, name: str, path: KeyPath) -> Iterator[tuple[Prompt, bool]]:
    """The texts of a step that could be prompts, each with whether it is taken for one without being named."""
    if isinstance(step, ConversationStep):  # the simulated user is part of the test, so it stays as it is
        yield from _in_step(step.assistant, f"{name}.assistant", (*path, "assistant"))
    elif isinstance(step, Prompted):
        for key, text in (("system", step.system), ("prompt", step.prompt)):
            if text is not None:
                yield Prompt(name=f"{name}.{key}", path=(*path, key), old=text), True
    elif isinstance(step, TemplateStep) and step.text:
        yield Prompt(name=f"{name}.text", path=(*path, "text"), old=step.text), own_words(step.text) >= _FEWEST_WORDS
    elif isinstance(step, PythonStep):
        for key, text in (step.arguments or {}).items():
            # An argument that is one expression need not be text.
            if isinstance(text, str) and (words := own_words(text)) and not _FILE_NAME.fullmatch(text):
                prompt = Prompt(name=f"{name}.arguments.{key}", path=(*path, "arguments", key), old=text, for_code=True)
                yield prompt, bool(_PROMPT_NAME.search(key)) or words >= _FEWEST_WORDS


def _declared_texts(loaded: LoadedSuite, step: Step) -> Iterator[Path]:
    for name in step.declared_files:
        path = loaded.path(name)
        if path.is_file() or path.is_dir():
            found = sorted(path.rglob("*")) if path.is_dir() else [path]
        else:
            found = sorted(Path(path.anchor or ".").glob(str(path.relative_to(path.anchor))))
        yield from (each for each in found if each.suffix in _PROMPT_SUFFIXES and each.is_file())


def _in_files(loaded: LoadedSuite, step: Step) -> Iterator[tuple[Prompt, bool]]:
    graded_by = [loaded.path(name).resolve() for _, each in loaded.suite.evaluators() for name in each.files()]
    for path in _declared_texts(loaded, step):
        if not any(path.resolve().is_relative_to(each) for each in graded_by):
            shown = path.relative_to(loaded.folder) if path.is_relative_to(loaded.folder) else path
            name = f"steps.{step.id}.files.{shown.as_posix()}"
            prompt = Prompt(name=name, file=str(path.resolve()), old=read_text(path), for_code=True)
            # A document that the code looks things up in is no prompt, so it takes a name that says so.
            yield prompt, bool(_PROMPT_NAME.search(shown.as_posix())) or path.suffix not in (".txt", ".md")


def _graded_against(suite: Suite) -> set[str]:
    """The steps that a check or a judge takes its reference from. To rewrite one would be to change the test."""
    named = {name for _, each in suite.evaluators() for name in names_in(each) - {suite.step_of(each)}}
    return {step.id for step in suite.steps if named & {step.id, *suite.graph.downstream(step.id)} - {suite.graph.last}}


def _rewritable(loaded: LoadedSuite) -> list[tuple[Prompt, bool]]:
    """Every text that may be rewritten, with whether it is taken for a prompt without being named."""
    suite, fixed = loaded.suite, _graded_against(loaded.suite)
    found: dict[str | KeyPath, tuple[Prompt, bool]] = {}
    for index, step in enumerate(suite.steps):
        if step.id in fixed or (isinstance(step, TemplateStep) and step.id == suite.graph.last):
            continue
        in_files = list(_in_files(loaded, step))
        for prompt, is_likely in (*_in_step(step, f"steps.{step.id}", ("steps", index)), *in_files):
            is_only_file = bool(prompt.file) and len(in_files) == 1
            found.setdefault(prompt.file or prompt.path, (prompt, is_likely or is_only_file))
    return list(found.values())


def all_texts(loaded: LoadedSuite) -> Texts:
    """The texts of all that look like prompts. A rewrite must fit with the others, so its model is shown them."""
    return {prompt.name: prompt.old for prompt, is_likely in _rewritable(loaded) if is_likely}


def prompts_of(loaded: LoadedSuite, wanted: Iterable[str] | None) -> list[Prompt]:
    """The prompts with the `wanted` names, or else all that look like prompts. Raises BadInput if there are none."""
    found = _rewritable(loaded)
    by_name = {prompt.name: prompt for prompt, _ in found}
    names = [wanted] if isinstance(wanted, str) else list(wanted or ())
    for name in names:
        if name not in by_name:
            raise BadInput(f"prompts: the suite has no prompt '{name}' that may be rewritten. {suggest(name, by_name)}")
    chosen = [by_name[name] for name in dict.fromkeys(names)] or [each for each, likely in found if likely]
    if not chosen:
        others = f" Name one of these with --prompts: {', '.join(by_name)}." if by_name else ""
        where = "a step's `system` or `prompt`, a Python step's `arguments`, or a text file in a step's `files`"
        message = f"no prompt was found to rewrite. One can be {where}, unless a check takes its reference from it."
        loaded.refuse([Problem(("steps",), message + others)])
    loaded.refuse(_without_effect(loaded.suite, chosen))
    return chosen


def _without_effect(suite: Suite, prompts: Iterable[Prompt]) -> Iterator[Problem]:
    for prompt in prompts:
        step = prompt.name.split(".")[1]
        if any(f"{prompt.name}.".startswith(f"{path}.") for path in suite.matrix):
            yield Problem(("matrix",), f"it sets {prompt.name}, so a new text there would have no effect.")
        for index, each in enumerate(suite.steps):
            if each.recorded and each.id in {step, *suite.graph.downstream(step)}:
                why = f"this step's first output comes from the case, whatever {prompt.name} says. Remove `recorded`."
                yield Problem(("steps", index, "recorded"), why)


def _with_text(part: Step, keys: KeyPath, text: str) -> Step:
    key, *rest = map(str, keys)
    old = getattr(part, key)
    if isinstance(old, Step):
        return part.model_copy(update={key: _with_text(old, tuple(rest), text)})
    return part.model_copy(update={key: old | {rest[0]: Template.parse(text)} if rest else Template.parse(text)})


def with_texts(loaded: LoadedSuite, prompts: Iterable[Prompt], texts: Texts) -> LoadedSuite:
    """The suite with these texts for those of its prompts that are in the suite's own file."""
    steps = list(loaded.suite.steps)
    for prompt in prompts:
        if prompt.path:
            index = int(prompt.path[1])
            steps[index] = _with_text(steps[index], prompt.path[2:], texts[prompt.name])
    return replace(loaded, suite=loaded.suite.changed(steps=steps))
