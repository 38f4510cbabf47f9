"""The entry point. Commands import what they need when they run, so that `--help` is instant."""

import gc
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Group, Parameter

from redraft.cli import (
    browsing,
    calibrating,
    comparing,
    deploying,
    operating,
    reading,
    running,
    starting,
    studying,
)
from redraft.cli.streams import guard
from redraft.cli.terminal import BAD_INPUT, INCOMPLETE, Warnings, complain
from redraft.contracts.errors import BadInput, RedraftError

_COLLECT_AFTER = 500_000

app = App(
    name="redraft",
    help="Evaluate an LLM pipeline, repair only what failed, and never pass the budget.",
    version=lambda: version("redraft"),
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
_GROUPS = (starting, running, browsing, reading, comparing, studying, calibrating, deploying, operating)
for position, module in enumerate(_GROUPS):
    group = Group(module.TITLE, sort_key=position)
    for order, command in enumerate(module.COMMANDS):
        app.command(command, group=group, sort_key=order)


def exit_status(arguments: Sequence[str]) -> int:
    try:
        return int(app(arguments, exit_on_error=False, print_error=False) or 0)
    except (CycloptsError, BadInput) as error:
        complain(str(error))
        return BAD_INPUT
    except RedraftError as error:
        complain(str(error))
        return INCOMPLETE
    except OSError as error:  # such as a full disk
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        return INCOMPLETE
    except KeyboardInterrupt:
        complain("Interrupted.")
        return INCOMPLETE


def main() -> None:
    # Imports make many objects that never die, and by default the collector walks them all again and again.
    gc.set_threshold(_COLLECT_AFTER, 20, 20)
    out, err = guard("stdout"), guard("stderr")
    logger = logging.getLogger("redraft")
    logger.addHandler(Warnings())
    logger.propagate = False
    status = exit_status(sys.argv[1:])
    sys.stdout.flush()
    if out.failure:
        complain(f"Standard output cannot be written: {out.failure.strerror}.")
    if out.failure or err.failure:
        status = status or INCOMPLETE
    gc.freeze()  # and once more on the way out
    sys.exit(status)
