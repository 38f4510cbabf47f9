"""A promptfoo config as a suite and its cases."""
