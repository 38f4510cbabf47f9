"""The entry point. Commands import what they need when they run, so that `--help` is instant."""

import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from keyword import iskeyword

from cyclopts import App, CycloptsError, Group, Parameter

from redraft.cli.streams import guard
from redraft.cli.terminal import BAD_INPUT, INCOMPLETE, Warnings, complain
from redraft.contracts.errors import BadInput, RedraftError

_COLLECT_AFTER = 500_000
# In the order of `--help`. Each is the function of that name in `commands/NAME.py`.
_COMMANDS = {
    "Start": ("demo", "init", "import", "validate", "schema"),
    "Run": ("run", "resume", "repair", "proxy"),
    "Watch and review": ("ui", "review", "stop"),
    "Cases": ("cases", "worn"),
    "Read": ("list", "show", "report", "tenants", "export", "sql"),
    "Compare": ("compare", "drift"),
    "Study": ("explain", "improve", "study", "tune"),
    "Judges": ("calibrate", "label", "stability", "probe"),
    "Schedule": ("serve", "deploy"),
    "Operate": ("spend", "status", "up", "down", "backup", "prune", "forget"),
}

app = App(
    name="redraft",
    help="Evaluate an LLM pipeline, repair only what failed, and never exceed the budget.",
    version=lambda: version("redraft"),
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for position, (title, names) in enumerate(_COMMANDS.items()):
    group = Group(title, sort_key=position)
    for order, name in enumerate(names):
        module = vars(import_module(f"redraft.cli.commands.{name}{'_' if iskeyword(name) else ''}"))
        app.command(module.get(name) or module[f"{name}_"], group=group, sort_key=order)  # such as `list_`


def exit_status(arguments: Sequence[str]) -> int:
    """Runs the command that the arguments name, prints any error, and returns the exit status."""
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
    gc.freeze()  # The collector would otherwise walk them all once more at exit.
    sys.exit(status)
