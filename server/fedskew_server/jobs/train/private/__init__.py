"""Training with differential privacy. The sites keep the promise; the server only plans for it."""
