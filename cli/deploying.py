"""Commands that run suites unattended."""

TITLE = "Schedule"
COMMANDS = ()
