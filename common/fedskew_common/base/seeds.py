"""Seeds derived from names, so that no draw depends on order, timing or global state."""

import hashlib
import json

import numpy as np


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that depends on every part, such as (job seed, round, client name)."""
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))
