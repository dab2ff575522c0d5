"""The job that runs a whole study: the other jobs in their order, and one report."""
