"""The Python program in a reply, which may be spread over several fences."""

import re
import symtable
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from redraft.contracts.fences import Block, blocks, fences
from redraft.contracts.findings import Evidence

DEFINITION = re.compile(r"^(?:async def|def|class) +(\w+)", re.MULTILINE)
_ONLY_IMPORTS = re.compile(r"(?:(?:import|from) .*+\s*+)++")
_DEMONSTRATION = re.compile(r"[Tt]est|main$")


@dataclass(frozen=True)
class Source:
    """Blocks that run as one module."""

    parts: tuple[Block, ...]

    @property
    def code(self) -> str:
        return "".join(part.code.removesuffix("\n") + "\n" for part in self.parts)

    @property
    def evidence(self) -> Evidence:
        return replace(self.parts[0], end=self.parts[-1].end).evidence

    def line(self, number: int) -> Evidence:
        for part in self.parts[:-1]:
            if number <= len(part.lines):
                return part.line(number)
            number -= len(part.lines)
        return self.parts[-1].line(number)


class _Names(NamedTuple):
    bound: set[str]
    needed: set[str]


def _globals_read(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (name.get_name() for name in scope.get_symbols() if name.is_global() and name.is_referenced())
    for inner in scope.get_children():
        yield from _globals_read(inner)


def _names(code: str) -> _Names | None:
    """None where it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = symtable.symtable(code, "<reply>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    bound = {name.get_name() for name in module.get_symbols() if name.is_assigned() or name.is_imported()}
    return _Names(bound, set(_globals_read(module)) - bound)


def _at_the_margin(block: Block) -> Block:
    top = next((line for line in block.lines if line.strip() and not line.lstrip().startswith("#")), "")
    return replace(block, indent=block.indent + top[: len(top) - len(top.lstrip())])


def _candidates(reply: str) -> list[Block]:
    if _names(reply):  # any fence is in a docstring
        return [Block(reply, 0, len(reply))]
    found = list(map(_at_the_margin, blocks(reply, ("python", "py", "python3"))))
    first = next(fences(reply), None)
    if first and not first.language and found[0].start:
        # The first mark may close a fence that the prompt opened.
        before = _at_the_margin(Block(reply, 0, first.start))
        if DEFINITION.search(before.code) and _names(before.code):
            return [before, *found]
    return found


def _needed(found: list[Block], wanted: Collection[str]) -> set[int]:
    """Every block that defines a name, so that a later version replaces an earlier. Else the first to set it."""
    defined = [set(DEFINITION.findall(block.code)) for block in found]
    names = [_names(block.code) or _Names(set(), set()) for block in found]
    chosen: set[int] = set()
    pending = set(wanted)
    while pending:
        name = pending.pop()
        setting = [index for index, each in enumerate(names) if name in each.bound]
        for index in {*([index for index, each in enumerate(defined) if name in each] or setting[:1])} - chosen:
            chosen.add(index)
            pending |= names[index].needed
    return chosen


def python_in(reply: str, tests: str | None = None) -> Source:
    """The blocks that the tests need, in the reply's order. Others tend to show the code's use."""
    found = _candidates(reply)
    if tests is not None and (names := _names(tests)):
        wanted = names.needed
    else:
        wanted = {name for b in found for name in DEFINITION.findall(b.code) if not _DEMONSTRATION.match(name)}
    chosen = _needed(found, wanted) or {next((i for i, b in enumerate(found) if DEFINITION.search(b.code)), 0)}
    # `import math` is found by its name. `from math import *` is not.
    chosen |= {i for i, b in enumerate(found[: max(chosen)]) if "*" in b.code and _ONLY_IMPORTS.fullmatch(b.code)}
    return Source(tuple(found[index] for index in sorted(chosen)))
