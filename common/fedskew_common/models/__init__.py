"""Weights and other state as named arrays, and the files that hold them."""
