"""Prefect tasks, in which the engine's stages run."""
