"""Commands."""

TITLE = "Judges"
COMMANDS = ()
