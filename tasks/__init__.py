"""Prefect tasks, thin, over plain modules for steps, checks, judges and providers."""
