"""Models, the controller and pure checks. Nothing here does I/O."""
