"""Suites, cases and corpora from users' files."""
