"""Sweeps: data sets x splits x strategies x parameter grids x seeds."""
