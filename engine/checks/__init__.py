"""The kinds of check. `stage.py` runs any of them."""
