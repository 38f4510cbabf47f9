"""Suites that `redraft init` copies, one to a folder."""
