"""Schedules, deployments, and what an operator needs."""
