"""The one way to spend: holds, retries, limits and replay."""
