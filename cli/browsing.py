"""Commands for a person who watches or reviews."""

TITLE = "Watch and review"
COMMANDS = ()
