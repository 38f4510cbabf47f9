"""One trial, as plain async code. `trial.py` is the loop."""
