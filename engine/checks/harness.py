"""A script that runs unit tests on solution.py. It uses the standard library only, so any recent Python can run it.

It writes a line as each part ends. A test passes only by its line, so no way of leaving early can pass.
"""

from __future__ import annotations

import ast
import json
import linecache
import os
import re
import reprlib
import sys
import traceback
import types
from collections import deque
from pathlib import Path
from typing import Any

SOLUTION, JOB, RESULTS = "solution.py", ".redraft-job.json", ".redraft-results.jsonl"


class _Recorder(ast.NodeTransformer):
    """Rewrites a test so that it notes what the solution's functions return, without calling any of them twice."""

    def __init__(self, defined: set[str]) -> None:
        self._defined = defined
        self._wrapped = 0

    def _noting(self, node: ast.expr, source: str, function: str | None) -> ast.expr:
        self._wrapped += 1
        begun = ast.Call(ast.Name("_redraft_begin", ast.Load()), [ast.Constant(source), ast.Constant(function)], [])
        return ast.Call(ast.Name("_redraft_note", ast.Load()), [begun, node], [])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id in self._defined:
            return self._noting(node, ast.unparse(node), node.func.id)
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        test, before = node.test, self._wrapped
        source = ast.unparse(test.left if isinstance(test, ast.Compare) else test)
        self.generic_visit(node)
        if self._wrapped == before and isinstance(test, ast.Compare) and not isinstance(test.left, ast.Constant):
            test.left = self._noting(test.left, source, None)
        return node


def _shown(value: Any) -> str:
    short = reprlib.Repr()
    short.maxlist = short.maxtuple = short.maxset = short.maxdict = 30
    short.maxstring = short.maxother = short.maxlong = 200
    try:
        return short.repr(value)[:300]
    except Exception:
        return f"a {type(value).__name__}"


def _fault(error: BaseException) -> dict[str, Any]:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == SOLUTION]
    if isinstance(error, SyntaxError) and error.filename == SOLUTION:
        return {"error": type(error).__name__, "message": error.msg, "line": error.lineno}
    return {"error": type(error).__name__, "message": str(error)[:300], "line": lines[-1] if lines else None}


def _variables(error: BaseException) -> dict[str, str]:
    """Those that the solution's line read when it raised."""
    frames = [each for each in traceback.walk_tb(error.__traceback__) if each[0].f_code.co_filename == SOLUTION]
    if not frames:
        return {}
    frame, number = frames[-1]
    read = set(re.findall(r"\w+", linecache.getline(SOLUTION, number)))
    return {name: _shown(value) for name, value in frame.f_locals.items() if name in read and not callable(value)}


def _run_test(source: str, names: dict[str, Any], defined: set[str]) -> dict[str, Any]:
    noted: deque[tuple[str, str | None, Any]] = deque(maxlen=2)

    unfinished: list[tuple[str, str | None]] = []

    def begin(expression: str, function: str | None) -> tuple[str, str | None]:
        unfinished[:] = [(expression, function)]
        return expression, function

    def note(begun: tuple[str, str | None], value: Any) -> Any:
        unfinished.clear()
        noted.append((*begun, value))
        return value

    names.update(_redraft_begin=begin, _redraft_note=note)
    try:
        tree = ast.fix_missing_locations(_Recorder(defined).visit(ast.parse(source)))
        exec(compile(tree, "<test>", "exec", dont_inherit=True, optimize=0), names)
    except BaseException as error:
        values = [
            {"expression": text, "function": name, "value": _shown(value), "type": type(value).__name__}
            for text, name, value in noted
        ]
        call = next((text for text, name in unfinished if name), None)
        return {**_fault(error), "values": values, "call": call, "variables": _variables(error)}
    return {}


def main() -> None:
    job = json.loads(Path(JOB).read_text(encoding="utf-8"))
    Path(JOB).unlink()
    results, own_id = os.open(RESULTS, os.O_WRONLY | os.O_CREAT | os.O_APPEND), os.getpid()

    def tell(result: dict[str, Any]) -> None:
        if os.getpid() != own_id:  # the solution forked
            os._exit(0)
        os.write(results, json.dumps(result).encode() + b"\n")

    sys.path[0] = str(Path.cwd())
    # Not `__main__`, so that a demonstration at the end of the code does not run.
    module = sys.modules["solution"] = types.ModuleType("solution")
    names = vars(module)
    names["__file__"] = SOLUTION
    before: dict[str, Any] = {}
    for file, source in (("<setup>", job["setup"]), (SOLUTION, Path(SOLUTION).read_text(encoding="utf-8"))):
        before = dict(names)
        try:
            exec(compile(source, file, "exec", dont_inherit=True), names)
        except BaseException as error:
            tell(_fault(error))
            return
        tell({})
    defined = {name for name, value in names.items() if before.get(name) is not value}
    defined = {name for name in defined if getattr(names[name], "__module__", None) == "solution"}
    for test in job["tests"]:
        tell(_run_test(test, names, defined))


if __name__ == "__main__":
    main()
    os._exit(0)  # without waiting for threads that the solution left running
