"""The home server: the one process that owns a home's DuckDB file."""
