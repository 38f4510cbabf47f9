"""What each kind of step does, the first time and in a repair."""
