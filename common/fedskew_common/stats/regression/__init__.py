"""Regression from sums: Newton's method on summed derivatives is the fit of the pooled rows."""
