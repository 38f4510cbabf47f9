"""The kinds of judge. `stage.py` runs any of them."""
