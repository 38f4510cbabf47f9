"""Commands."""

TITLE = "Study"
COMMANDS = ()
