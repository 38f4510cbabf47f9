from redraft.cli.commands.init import DEMO, example_folder
from redraft.cli.commands.run import run
from redraft.cli.ending import Ending
from redraft.cli.options import AsJson
from redraft.cli.terminal import plain, say


def demo(*, as_json: AsJson = False) -> int:
    """Run the bundled example on a small model that needs no key."""
    say(
        "A small model on this machine answers questions about a ferry line from its handbook.\n"
        "Redraft checks each answer, and redoes only the step that went wrong.\n",
        stderr=True,
    )
    status = run(example_folder(DEMO) / "suite.yaml", ending=Ending(as_json=as_json))
    say("  redraft init", plain("  # copy this suite, to make it your own", "dim"), stderr=as_json)
    return status
