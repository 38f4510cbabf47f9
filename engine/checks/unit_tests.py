"""The `unit_tests` check: Python statements run against the code in an output."""

import ast
import json
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from redraft.contracts.base import counted, shorten
from redraft.contracts.checks import Subject, Templates, Unusable, offering
from redraft.contracts.errors import TrialFailed
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.templates import as_text
from redraft.engine.checks import harness
from redraft.engine.checks.failed_tests import facts_of
from redraft.engine.checks.processes import Ended, Program, Subprocess, run_limited
from redraft.engine.checks.python_code import Source, python_in
from redraft.engine.checks.python_fixes import fix_for, missing_name


class UnitTests(Subprocess):
    """Runs Python statements against the code in the output. Each failing test is a finding."""

    offers_fix = True

    tests: Templates
    """`assert` statements or `test_` functions, or a template that gives a list of them."""
    setup: Templates = ()
    """Statements that run before the code, such as imports."""
    interpreter: str | None = None
    """The Python to run. Left out: Redraft's own."""

    async def evaluate(self, subject: Subject) -> list[Observation]:
        folder = subject.resource
        tests = _tests(self, subject)
        block = python_in(subject.text, "\n".join(tests))
        setup = "\n".join(textwrap.dedent(as_text(source)) for source in subject.items(self.setup))
        interpreter = self.interpreter or sys.executable
        program = Program(
            [str(folder / interpreter) if "/" in interpreter else interpreter, "-B", harness.__file__],
            {harness.SOLUTION: block.code, harness.JOB: json.dumps({"setup": setup, "tests": tests})},
            report=harness.RESULTS,
            given=subject.files or {},
        )
        ended = await run_limited(self, folder, program)
        results = _results(ended)
        if not results:
            raise TrialFailed(f"Python {ended.how} before it came to the code. {ended.tail()}".strip())
        if results[0]:
            raise TrialFailed(f"`setup` raised {_raised(results[0], self)}")
        fixes = (fix_for(result, block, "\n".join(tests)) for result in results if result and self.fix)
        fix = next(filter(None, fixes), None)
        if len(results) == 1 or results[1]:
            stopped = (f"it {ended.how} before any test ran", block.evidence)
            observed, evidence = _failure(results[1], block, self) if len(results) > 1 else stopped
            expected = "Python code that loads without an error and does not exit"
            facts, reproduce = facts_of(results[1], "", block.code) if results[1:] else (), _reproduction(setup, [])
            fault = Unusable(expected=expected, observed=observed, evidence=evidence, reproduce=reproduce, facts=facts)
            return offering(fix, [fault])
        faults: list[Observation] = []
        for number, test in enumerate(tests):
            result = results[number + 2] if number + 2 < len(results) else None
            if result == {}:
                continue
            if result and result["error"] == "ModuleNotFoundError" and not result["line"]:
                raise TrialFailed(f"a test raised {_raised(result, self)}")
            expected = f"code that passes `{shorten(test, 400)}`"
            stopped = (f"it {ended.how} during this test", Evidence.absent("a result"))
            observed, evidence = _failure(result, block, self) if result else stopped
            kind = Observation if result and result["error"] != "SystemExit" else Unusable
            reproduce = _reproduction(setup, tests[: number + 1])
            facts = facts_of(result, test, block.code) if result else ()
            faults.append(
                kind(
                    passed=False,
                    expected=expected,
                    observed=observed,
                    evidence=evidence,
                    reproduce=reproduce,
                    facts=facts,
                )
            )
            if result is None:
                break
        demand = self.demand("code that passes every test", "code that fails a test")
        return offering(fix, faults) or [demand.met(f"{counted(len(tests), 'test')} passed", block.evidence)]


def _parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as for "\d", which is the author's business
        return ast.parse(source)


def _split(source: str) -> Iterator[str]:
    """One test for each `assert` and `test_` function, with the statements that lead up to it."""
    try:
        statements = _parse(source).body
    except (SyntaxError, ValueError) as error:
        raise TrialFailed(f"the test {shorten(source, 80)!r} is not valid Python: {error}") from None
    pending: list[str] = []
    for statement in statements:
        text = ast.unparse(statement)
        if _checks_nothing(statement):
            remedy = "write an `assert`, or a plain function without parameters"
            raise TrialFailed(f"the test {shorten(text, 80)!r} cannot check anything; {remedy}")
        pending.append(text)
        if isinstance(statement, ast.FunctionDef) and statement.name.startswith("test"):
            pending.append(f"{statement.name}()")
        elif not isinstance(statement, ast.Assert):
            continue
        yield "\n".join(pending)
        pending = []
    if pending:
        yield "\n".join(pending)


def _checks_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Compare() | ast.List() | ast.Name()) | ast.Assert(test=ast.Tuple(elts=[_, *_])):
            return True
        case ast.ClassDef(body=body):
            return any(isinstance(part, ast.FunctionDef) and part.name.startswith("test") for part in body)
        case ast.FunctionDef(name=name, args=ast.arguments(args=given, defaults=defaults)):
            return name.startswith("test") and len(given) > len(defaults)
        case ast.AsyncFunctionDef(name=name):
            return name.startswith("test")
    return False


def _tests(check: UnitTests, subject: Subject) -> list[str]:
    tests = [test for source in subject.items(check.tests) for test in _split(textwrap.dedent(as_text(source)))]
    run = (part for test in tests for part in _parse(test).body if not isinstance(part, ast.FunctionDef | ast.ClassDef))
    if not any(isinstance(node, ast.Assert | ast.Call) for part in run for node in ast.walk(part)):
        raise TrialFailed(f"`tests` gives no test to run: {shorten(repr(check.tests), 80)}")
    return tests


def _raised(result: dict[str, Any], check: UnitTests) -> str:
    message = f"more than {check.memory_mb:,} MB" if result["error"] == "MemoryError" else result["message"]
    where = f" at line {result['line']}" if result["line"] else ""
    return f"{result['error']}{where}: {message}".removesuffix(": ")


def _failure(result: dict[str, Any], block: Source, check: UnitTests) -> tuple[str, Evidence]:
    if result["line"]:
        return _raised(result, check), block.line(result["line"])
    if name := missing_name(result):
        return _raised(result, check), Evidence.absent(f"a definition of {name}")
    values = result.get("values", [])
    told = [f"{shorten(v['expression'], 150)} {'returned' if v['function'] else 'was'} {v['value']}" for v in values]
    if result["error"] != "AssertionError" or result["message"] or not told:
        told.append(_raised(result, check))
    function = values[-1]["function"] if values else None
    found = function and re.search(rf"^(?:async def|def|class) {function}\b", block.code, re.MULTILINE)
    return "; ".join(told), block.line(block.code.count("\n", 0, found.start()) + 1) if found else block.evidence


def _results(ended: Ended) -> list[dict[str, Any]]:
    """For the setup, the code and each test, as far as it came. An empty one is a pass."""
    results = []
    with suppress(ValueError):  # a last line that was cut short
        for line in (ended.report or b"").splitlines():
            # Addresses differ between runs, and would make a resumed run pay for its repair again.
            results.append(json.loads(re.sub(rb" at 0x[0-9a-f]+", b"", line)))
    return results


def _reproduction(setup: str, tests: list[str]) -> str:
    # Earlier tests may have made what this one uses.
    statements = (ast.unparse(statement) for test in tests[:-1] for statement in _parse(test).body)
    earlier = [text for text in statements if not re.match(r"assert\b|def test|test\w*\(\)$", text)]
    load = f'__name__ = "solution"; exec(open("{harness.SOLUTION}").read())'
    script = "\n".join(filter(None, [setup, load, *earlier, *tests[-1:]]))
    return f"python - <<'END_OF_TEST'  # with the code in {harness.SOLUTION}\n{script}\nEND_OF_TEST"
