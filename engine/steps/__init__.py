"""The kinds of step, one to a module. `stage.py` runs any of them."""
