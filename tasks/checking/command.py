"""The `command` check, and telling a command that is broken from an output that is."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from redraft.contracts.base import counted
from redraft.contracts.checks.base import Subject, Unusable
from redraft.contracts.checks.programs import Command
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fences import Block, blocks
from redraft.contracts.findings import Evidence, Observation
from redraft.tasks.checking.junit import read_junit
from redraft.tasks.checking.limits import Ended, Program, run_limited
from redraft.tasks.checking.python_code import Source, python_in

# What differs between two runs of one command, and would make a resumed run buy its repair again.
_VOLATILE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]| at 0x[0-9a-f]+| in \d+(?:\.\d+)? ?m?s\b|(?<=/redraft-)\w{8}(?=/)")


def _told(ended: Ended) -> str:
    tail = replace(ended, output=_VOLATILE.sub("", ended.output)).tail()
    return f"it {ended.how}" + (f" and printed: {tail}" if tail else "")


def _place(check: Command, block: Block | Source, trace: str) -> Evidence:
    """The last line of the output that a traceback or a compiler names."""
    lines = re.findall(rf'(?<![\w.-]){re.escape(Path(check.save_as).name)}(?:", line |:|\()(\d{{1,9}})', trace)
    return block.line(int(lines[-1])) if lines else block.evidence


def _absent_paths(check: Command) -> list[str]:
    """The command's own words that could be paths, but name nothing in its folder."""
    files = map(Path, filter(None, [check.save_as, check.junit, *check.copied, *check.write]))
    present = {path for file in files for path in (file, *file.parents)}
    return [word for word in check.command if re.fullmatch(r"[\w.][\w./-]{0,200}", word) and Path(word) not in present]


def _require_its_files(check: Command, folder: Path) -> None:
    for word in _absent_paths(check):
        # Without a slash, a word such as `test` is more likely a subcommand than the folder of that name.
        if (folder / word).is_file() or ("/" in word and not word.startswith("..") and (folder / word).is_dir()):
            raise TrialFailed(f"the command names {word}, but sees only the files that are listed under `files`")


def _require_it_ran(check: Command, ended: Ended) -> None:
    lacking = (
        rf": No module named {word}$|\b{word}['\"]?: (?:\[Errno 2\] )?No such file"
        for word in map(re.escape, _absent_paths(check))
    )
    lacks_its_own = ended.status and any(re.search(sign, ended.output.strip()) for sign in lacking)
    if ended.status in check.error_statuses or lacks_its_own:
        raise TrialFailed(f"the command could not run: {_told(ended)}")


async def _require_a_working_report(check: Command, folder: Path, program: Program, ended: Ended) -> None:
    """No test was reported. A second run, on an empty output, shows whether this output is the cause."""
    if not program.files[check.save_as].strip() and ended.status:
        return
    control = await run_limited(check, folder, replace(program, files={**program.files, check.save_as: ""}))
    if not read_junit(control.report) and (ended.status == 0 or _told(control) == _told(ended)):
        raise TrialFailed(f"the command reported no tests in {check.junit}, whatever the output: {_told(ended)}")


async def run_command(check: Command, subject: Subject, folder: Path) -> list[Observation]:
    _require_its_files(check, folder)
    block: Block | Source = Block(subject.text, 0, len(subject.text))
    if check.extract_code:
        block = python_in(subject.text) if check.save_as.endswith(".py") else blocks(subject.text)[0]
    files = {name: text.render(subject.names) for name, text in check.write.items()} | {check.save_as: block.code}
    words = [word.render(subject.names) for word in check.command]
    wanted = subject.texts(check.prints)[0] if check.prints else None
    program = Program(words, files, stdin=check.save_as, report=check.junit)
    ended = await run_limited(check, folder, program)
    _require_it_ran(check, ended)

    command = shlex.join(words)
    reproduce = f"{command} < {shlex.quote(check.save_as)}  # with the output in that file"
    demand = check.demand(f"an output on which `{command}` succeeds", f"an output on which `{command}` fails")
    facts = {"observed": _told(ended), "evidence": _place(check, block, ended.output), "reproduce": reproduce}
    if ended.status is None or ended.status < 0:
        return [Unusable.model_validate({"expected": demand.expected, **facts})]
    tests = read_junit(ended.report)
    if check.junit and not tests:
        await _require_a_working_report(check, folder, program, ended)
        return [Unusable.model_validate({"expected": "an output that lets the tests run to their end", **facts})]
    if failed := [test for test in tests if test.problem]:
        return [
            Observation(
                passed=False,
                expected=f"an output that passes the test {test.name}",
                observed=_VOLATILE.sub("", test.problem or ""),
                evidence=_place(check, block, test.details),
                reproduce=f"{reproduce}; see {test.name}",
            )
            for test in failed
        ]
    if ended.status == 0 and wanted and wanted not in ended.output:
        facts["evidence"] = Evidence.absent(wanted)
        return [Observation.model_validate({"passed": False, "expected": f'`{command}` to print "{wanted}"', **facts})]
    if ended.status == 0 and tests:
        facts["observed"] = f"{counted(len(tests), 'test')} passed"
    return [Observation.model_validate({"passed": ended.status == 0, "expected": demand.expected, **facts})]
