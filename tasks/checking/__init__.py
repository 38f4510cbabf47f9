"""The checks that need files, users' code or a process of their own."""
