"""Mistakes in a suite that no single key shows: names that lead nowhere, cycles, leaks of hidden fields."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError
from itertools import islice
from typing import get_args

from redraft.contracts.assessment import first_scope
from redraft.contracts.candidate import Case
from redraft.contracts.checks import Check, CheckedStep
from redraft.contracts.conflicts import conflicts
from redraft.contracts.criteria import Part
from redraft.contracts.errors import KeyPath, Problem, TrialFailed, suggest
from redraft.contracts.judge_problems import brought_problems, judge_problems
from redraft.contracts.judges import Judge, Need
from redraft.contracts.rules import Rule
from redraft.contracts.score_names import score_problems
from redraft.contracts.suite import Suite
from redraft.contracts.templates import required_fields, templates_in
from redraft.contracts.voting import Voting
from redraft.contracts.walking import instances_in


def suite_problems(suite: Suite) -> list[Problem]:
    problems = [*_repeated_ids(suite), *_unknown_names(suite), *_hidden_reads(suite), *judge_problems(suite)]
    problems += [
        *_keys_without_effect(suite),
        *_wrong_models(suite),
        *_conditions_on_steps(suite),
        *score_problems(suite),
    ]
    # Scopes are traced through the graph, which needs sound names and no cycle.
    if problems := problems or list(_cycle(suite)):
        return problems
    always = [(path, check) for path, check in suite.placed_checks() if not check.when]
    return [
        *(list(_scopes_without_a_step(suite)) or _routes_without_effect(suite)),
        *conflicts(always, suite.graph.last),
        *_misplaced(suite),
    ]


def _keys_without_effect(suite: Suite) -> Iterator[Problem]:
    for path, check in suite.placed_checks():
        held_out = path[0] == "holdout"
        if check.fix and (why := "a held-out check offers no fix" if held_out else check.why_no_fix()):
            yield Problem((*path, "fix"), f"{why}. Remove `fix`.")
        if check.reveal and (held_out or check.oracle):
            what = "a held-out check" if held_out else "an oracle"
            yield Problem((*path, "reveal"), f"nothing from {what} reaches a repair. Remove `reveal`.")


def _wrong_models(suite: Suite) -> Iterator[Problem]:
    uses: list[tuple[KeyPath, str, bool]] = [
        (("steps", index, key), name, key == "embeddings")
        for index, step in enumerate(suite.steps)
        for key, name in step.model_names().items()
    ]
    for path, each in suite.evaluators():
        names = each.embedders() if isinstance(each, Check) else () if isinstance(each, Voting) else each.model_names
        uses += [((*path, "model"), name, isinstance(each, Check)) for name in names]
    for path, name, must_embed in uses:
        yield from _unknown(path, name, "model", suite.models) if must_embed else ()
        if name in suite.models and suite.models[name].embeds != must_embed:
            remedy = "is no embedding model. Give it `api: embeddings`, or use `provider: onnx`."
            yield Problem(path, f"'{name}' {remedy if must_embed else 'gives embeddings, and no text.'}")


def _conditions_on_steps(suite: Suite) -> Iterator[Problem]:
    for path, each in suite.evaluators():
        if each.when and (steps := each.when.mentions.names.intersection(step.id for step in suite.steps)):
            yield Problem((*path, "when"), f"`when` chooses cases, so it can name `case` and not '{min(steps)}'.")


def _misplaced(suite: Suite) -> Iterator[Problem]:
    for path, check in suite.placed_checks():
        step = suite.graph.steps[suite.step_of(check)]
        if check.file and not step.folder:
            yield Problem((*path, "file"), f"step '{step.id}' gives no files. It would with `folder: true`.")
        checked = CheckedStep(step.id, step.kind, step.may_call_tools, step.tool_names, bool(step.recorded_field))
        yield from (Problem((*path, *each.path), each.message) for each in check.problems(checked))


def _rules(path: KeyPath, evaluator: Check | Judge) -> list[tuple[KeyPath, Rule]]:
    if isinstance(evaluator, Check):
        return [(path, evaluator)]
    return [((*path, "criteria", index), criterion) for index, criterion in enumerate(evaluator.criteria)]


def _repeats(named: Iterable[tuple[KeyPath, str]]) -> Iterator[Problem]:
    seen = set()
    for path, name in named:
        if name in seen:
            yield Problem((*path, "id"), f"the id '{name}' is used twice.")
        seen.add(name)


def _repeated_ids(suite: Suite) -> Iterator[Problem]:
    yield from _repeats((("steps", index), step.id) for index, step in enumerate(suite.steps))
    yield from _repeats((path, evaluator.id) for path, evaluator in suite.evaluators())
    for path, evaluator in suite.evaluators():
        parts = [(place, part.id) for place, part in instances_in(evaluator, Part, path)]
        yield from _repeats([*((place, rule.id) for place, rule in _rules(path, evaluator)), *parts])
    for index, step in enumerate(suite.steps):
        if step.id == "case":
            yield Problem(("steps", index, "id"), "a step cannot be called 'case': templates use that name.")


def _unknown(path: KeyPath, name: str | None, what: str, known: Iterable[str]) -> Iterator[Problem]:
    names = list(known)
    if name is not None and name not in names:
        yield Problem(path, f"there is no {what} called '{name}'. {suggest(name, names)}")


def _unknown_names(suite: Suite) -> Iterator[Problem]:
    steps = [step.id for step in suite.steps]
    for index, step in enumerate(suite.steps):
        for key, model in step.model_names().items():
            yield from _unknown(("steps", index, *key.split(".")), model, "model", suite.models)
        for needed in step.needs:
            yield from _unknown(("steps", index, "needs"), needed, "step", steps)
    if suite.on_regression:
        yield from _unknown(("on_regression", "model"), suite.on_regression.model, "model", suite.models)
    for failure in suite.routes:
        for depth, rung in enumerate(suite.ladders[failure].rungs):
            path: KeyPath = ("routes", failure, *["then"] * depth, "model")
            yield from _unknown(path, rung.model, "model", suite.models)
            if rung.model and not any(step.writer or step.asks_any_model for step in suite.steps):
                yield Problem(path, "no step calls a model, so there is none for this one to take the place of.")
    for path, evaluator in suite.evaluators():
        yield from _unknown((*path, "step"), evaluator.step, "step", steps)
        if isinstance(evaluator, Judge) and not isinstance(evaluator, Voting):
            yield from _unknown((*path, "model"), evaluator.model, "model", suite.models)
            for model in evaluator.model_names[1:]:
                where = ("panel", "models") if evaluator.panel else ("second_opinion", "model")
                yield from _unknown((*path, *where), model, "model", suite.models)
        for place, rule in _rules(path, evaluator):
            yield from _unknown((*place, "repair_step"), rule.repair_step, "step", steps)
            if rule.failure not in suite.ladders:
                hint = suggest(rule.failure, suite.ladders)
                message = f"the failure class '{rule.failure}' has no route. {hint} Or add it under `routes`."
                yield Problem((*place, "failure"), message)
    for path, template in templates_in(suite):
        known = {*steps, *(suite.steps[int(path[1])].own_names if path[0] == "steps" else ["case"])}
        for name in sorted(template.mentions.names - known):
            hint = suggest(name, known)
            yield Problem(path, f"'{name}' is not defined. {hint} A field of the case is written case.{name}.")


def _hidden_reads(suite: Suite) -> Iterator[Problem]:
    blind: list[tuple[KeyPath, object]] = [(("steps",), suite.steps)]
    blind += [
        (path, evaluator)
        for path, evaluator in suite.evaluators()
        if path[0] != "holdout"
        and not (evaluator.is_oracle if isinstance(evaluator, Judge) else evaluator.may_read_hidden)
    ]
    for prefix, part in blind:
        remedy = "" if prefix == ("steps",) else " Move this under `holdout`, or mark it `oracle: true`."
        for path, template in templates_in(part, prefix):
            for field in sorted(template.mentions.case_fields & set(suite.hidden)):
                yield Problem(path, f"case.{field} is hidden, and only `holdout` may read it.{remedy}")
        for field in sorted(part.fields_in_code & set(suite.hidden)) if isinstance(part, Check) else ():
            yield Problem(prefix, f"case.{field} is hidden, and only `holdout` may read it.{remedy}")
    for index, step in enumerate(suite.steps):
        if step.recorded_field in suite.hidden:
            yield Problem(("steps", index), f"case.{step.recorded_field} is hidden, so it cannot be a step's output.")


def _cycle(suite: Suite) -> Iterator[Problem]:
    try:
        _ = suite.graph
    except CycleError as error:
        cycle = error.args[1][::-1]
        index = [step.id for step in suite.steps].index(cycle[0])
        yield Problem(("steps", index), f"these steps form a cycle: {' needs '.join(cycle)}.")


def _scopes_without_a_step(suite: Suite) -> Iterator[Problem]:
    graph = suite.graph

    def lacking(path: KeyPath, scope: str, step: str) -> Problem:
        return Problem(path, f"the scope '{scope}' needs a step with `role: {scope}` at or before '{step}'.")

    def routed(failure: str, step: str, first: int) -> Iterator[Problem]:
        for depth, rung in list(enumerate(suite.ladders[failure].rungs))[first:]:
            if rung.explicit and graph.nearest(rung.scope, step) is None:
                yield lacking(("routes", failure, *["then"] * depth, "scope"), rung.scope, step)

    for failure in suite.routes:
        yield from routed(failure, graph.last, first=0)
    if suite.stop.on_plateau == "replan" and graph.nearest("plan", graph.last) is None:
        yield lacking(("stop", "on_plateau"), "plan", graph.last)
    for path, evaluator in suite.evaluators():
        step = suite.step_of(evaluator)
        for place, rule in _rules(path, evaluator) if path[0] != "holdout" else ():
            if rule.repair_step is None:
                missing = [scope for scope in rule.scopes if graph.nearest(scope, step) is None]
                yield from (lacking((*place, "scope"), scope, step) for scope in missing)
            elif graph.position(rule.repair_step) > graph.position(step):
                message = f"'{rule.repair_step}' runs after '{step}', so repairing it cannot fix this."
                yield Problem((*place, "repair_step"), message)
            if step != graph.last:
                yield from routed(rule.failure, step, first=1)


def _routes_without_effect(suite: Suite) -> Iterator[Problem]:
    """Finds routes to a plan or a search that feeds none of the steps in which their failure class is found."""
    routed = [
        (rule, suite.step_of(evaluator))
        for path, evaluator in suite.evaluators()
        for _, rule in _rules(path, evaluator)
        if path[0] != "holdout" and not (rule.scopes or rule.repair_step)
    ]
    for failure, route in suite.routes.items():
        scopes = {step: first_scope(suite, rule, step, failure) for rule, step in routed if rule.failure == failure}
        if route.scope in ("plan", "retrieval") and scopes and route.scope not in scopes.values():
            message = f"'{failure}' is found in '{min(scopes)}', and no step with `role: {route.scope}` feeds that."
            yield Problem(("routes", failure, "scope"), f"{message} So this route cannot apply.")


def _where_it_applies(path: KeyPath, evaluator: Check | Judge, cases: Sequence[Case]) -> Iterator[Problem]:
    needed = [
        (place, field) for place, each in templates_in(evaluator, path) for field in sorted(required_fields(each))
    ]
    for case in cases:
        try:
            applies = case.meets(evaluator.when)
        except TrialFailed as error:
            yield Problem((*path, "when"), f"for case '{case.id}', {error}.")
            return
        for place, field in needed if applies else ():
            if field not in case.fields:
                yield Problem(place, f"the field '{field}' is missing from case '{case.id}', to which `when` applies.")


def case_problems(suite: Suite, cases: Sequence[Case]) -> list[Problem]:
    """Finds the fields that the suite reads and the cases lack."""
    known = {"id", *(field for case in cases for field in case.fields)}
    conditional = {path: each for path, each in suite.evaluators() if each.when}
    wanted: list[tuple[KeyPath, str]] = [
        (path, field)
        for path, template in templates_in(suite)
        for field in sorted(required_fields(template))
        if path[-1] == "when" or not any(path[: len(owner)] == owner for owner in conditional)
    ]
    wanted += [(("steps", index), step.recorded_field) for index, step in enumerate(suite.steps) if step.recorded_field]
    # A misspelt hidden field would hide nothing.
    problems = [
        Problem(("hidden", index), f"no case has the field '{field}'. {suggest(field, known)}")
        for index, field in enumerate(suite.hidden)
        if field not in known
    ]
    wanted += [(("cluster",), suite.cluster)] if suite.cluster else []
    if suite.case_checks and suite.case_checks not in known:
        problems.append(Problem(("case_checks",), f"no case has this field. {suggest(suite.case_checks, known)}"))
    for path, field in wanted:
        if field not in known:
            how = f" Name the field that holds it, as in `{path[-1]}: case.FIELD`."
            hint = suggest(field, known) + (how if path[-1] in get_args(Need) else "")
            problems.append(Problem(path, f"no case has the field '{field}'. {hint}"))
        elif lacking := [case.id for case in cases if field not in case.fields]:
            others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
            remedy = f"Add it, or write case.{field} | default('')."
            problems.append(Problem(path, f"the field '{field}' is missing from case '{lacking[0]}'{others}. {remedy}"))
    for path, each in () if problems else conditional.items():
        problems += islice(_where_it_applies(path, each, cases), 1)
    return problems or list(brought_problems(suite, cases))
