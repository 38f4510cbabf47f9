"""One file for each command. A function's docstring is its `--help`; `main.py` lists them."""
