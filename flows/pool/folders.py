"""Finding a suite's files on a worker, which may have them at another path."""

import os
from pathlib import Path, PureWindowsPath

from redraft.contracts.errors import BadInput
from redraft.contracts.records import RunSpec
from redraft.ledger.home import Settings
from redraft.planning.job import unchanged_suite


def _places(folder: str) -> list[Path]:
    """For /home/ann/evals/support, each root's home/ann/evals/support, evals/support and support, then the root."""
    parts = PureWindowsPath(folder).parts[1:]  # it splits at either kind of slash
    roots = [Path(root).expanduser() for root in Settings.load().suites.split(os.pathsep) if root]
    return [*(root.joinpath(*parts[start:]) for root in roots for start in range(len(parts) + 1)), Path(folder)]


def _moved(spec: RunSpec, folder: Path) -> RunSpec:
    suite_file = spec.suite_file and str(folder / PureWindowsPath(spec.suite_file).name)
    return spec.model_copy(update={"folder": str(folder), "suite_file": suite_file})


def on_this_machine(spec: RunSpec) -> RunSpec:
    """With the first folder here whose files are those that the run began with."""
    folders = [place.resolve() for place in _places(spec.folder) if os.path.isdir(place)]  # noqa: PTH112 - never raises
    refusals = []
    for folder in folders or [Path.cwd()]:  # a suite that names no file needs no folder
        try:
            unchanged_suite(moved := _moved(spec, folder))
        except BadInput as refusal:
            refusals.append(refusal)
        else:
            return moved
    hint = "Copy the suite's folder to the worker, and name it or a folder above it in the worker's REDRAFT_SUITES."
    if not folders:
        raise BadInput(f"It has no folder {spec.folder}. {hint}")
    raise BadInput(f"Its files are not those that the run began with. {hint} {refusals[0]}")
