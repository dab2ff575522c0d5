"""Secure aggregation and sealed models, with no input or output. docs/secure.md has the argument.

Read `keys`, `ring`, `protocol` and `sealing` in that order. What a site must remember between
messages is in `fedskew_client.guard.masker`.
"""
