"""Commands for a first suite."""

import shlex
import shutil
from importlib.resources import files
from pathlib import Path

from redraft.cli import running
from redraft.cli.concluding import Ending
from redraft.cli.terminal import MISSED, AsJson, json_text, plain, print_json, say
from redraft.contracts.errors import BadInput, suggest

_DEMO = "grounded"
_SCHEMA_FILE = "suite.schema.json"


def _example(name: str) -> Path:
    examples = {suite.parent.name: suite.parent for suite in Path(str(files("redraft.examples"))).glob("*/suite.yaml")}
    if name not in examples:
        raise BadInput(f"There is no example '{name}'. {suggest(name, examples)}")
    return examples[name]


def _schema() -> dict[str, object]:
    from redraft.contracts.suite import Suite

    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Suite.model_json_schema()}


def demo(*, as_json: AsJson = False) -> int:
    """Run the bundled example on a small model that needs no key."""
    say(
        "A small model on this machine answers questions about a ferry line from its handbook.\n"
        "Redraft checks each answer, and redoes only the step that went wrong.\n",
        stderr=True,
    )
    status = running.run(_example(_DEMO) / "suite.yaml", ending=Ending(as_json=as_json))
    say("  redraft init", plain("  # copy this suite, to make it your own", "dim"), stderr=as_json)
    return status


def init(example: str = _DEMO, /, *, to: Path | None = None) -> None:
    """Write an example suite to edit.

    Parameters
    ----------
    example
        One of: grounded, refunds, code, agent, logs.
    to
        The folder to write it in. By default, a new one named after the example.
    """
    sources = sorted(path for path in _example(example).iterdir() if path.is_file())
    folder = to or Path(example)
    if taken := [source.name for source in sources if (folder / source.name).exists()]:
        raise BadInput(f"{folder / taken[0]} exists already, so nothing was written. Choose a folder with --to.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            shutil.copyfile(source, folder / source.name)
        (folder / _SCHEMA_FILE).write_text(json_text(_schema(), indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be written: {error.strerror}.") from None
    suite = shlex.quote(str(folder / "suite.yaml"))
    say(f"Wrote {', '.join(source.name for source in sources)} and {_SCHEMA_FILE} in {folder}.\n")
    say(f"  redraft validate {suite}\n  redraft run {suite}")


def validate(
    suite: Path, /, *, cases: Path | None = None, trials: int = 1, call: bool = False, as_json: AsJson = False
) -> int:
    """Check a suite, and print its graph, its routes and what a run can cost. Spends nothing without --call.

    Parameters
    ----------
    suite
        The suite file.
    cases
        Use these cases in place of the suite's.
    trials
        Trials of each case, for the estimate.
    call
        Also make the smallest real call to each model, and say what works. Exits 1 if one does not.
    """
    from redraft.cli.plan_view import describe, print_calls, print_plan
    from redraft.flows.connection_test import call_models
    from redraft.front import load_suite, plan
    from redraft.planning.cases import NothingNew, with_seen_cases

    with running.watched() as watcher:
        try:
            job = plan(suite, cases=cases, trials=trials)
        except NothingNew as nothing:
            say(f"{nothing} The figures below are for all of them.", stderr=True)
            job = plan(with_seen_cases(load_suite(suite)), trials=trials)
        calls = call_models(job, watcher) if call else []
    if as_json:
        print_json(describe(job) | ({"calls": calls} if call else {}))
    else:
        print_plan(describe(job))
        print_calls(calls)
    return 0 if all(each.works for each in calls) else MISSED


def schema(suite: Path | None = None, /) -> None:
    """Print the JSON Schema of the suite file, for editors.

    Parameters
    ----------
    suite
        Include the keys of the kinds that this suite names as module:Class.
    """
    if suite:
        from redraft.readers.suite import read_suite

        read_suite(suite)
    print_json(_schema())


TITLE = "Start"
COMMANDS = (demo, init, validate, schema)
