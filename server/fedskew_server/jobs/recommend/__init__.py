"""The job that picks a strategy."""
