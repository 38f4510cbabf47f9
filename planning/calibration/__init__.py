"""Runs that measure a judge. Each is an ordinary run, of a suite that is derived for it."""
