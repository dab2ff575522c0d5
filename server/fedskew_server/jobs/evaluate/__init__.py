"""Scoring a saved model at the sites, with no training."""
