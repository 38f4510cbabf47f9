"""Prefect flows: the run and its five repair subflows."""
