"""Fitting and predicting at a site."""
