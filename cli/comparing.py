"""Commands."""

TITLE = "Compare"
COMMANDS = ()
