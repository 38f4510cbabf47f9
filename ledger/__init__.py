"""The DuckDB store, and the client that finds or starts its server."""
