"""`fit`: the regression that the pooled rows would give."""
