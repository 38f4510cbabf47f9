"""One run on the workers of a Prefect work pool."""
