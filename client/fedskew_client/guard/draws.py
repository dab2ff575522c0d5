"""Random numbers that nobody can foresee without their key.

torch's own generator will not do: on a CPU it keeps 32 bits of its seed, and all can be tried.
"""

import math

import numpy as np
import scipy
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedskew_common.stats.arrays import Floats


class Draws:
    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    def uniform(self, count: int) -> Floats:
        """Between 0 and 1, and never either."""
        words = np.frombuffer(self._stream.update(bytes(8 * count)), "<u8")
        values: Floats = ((words >> 12) + 0.5) / 2**52
        return values

    def normal(self, shape: tuple[int, ...]) -> Floats:
        values: Floats = scipy.special.ndtri(self.uniform(math.prod(shape)))
        return values.reshape(shape)

    def seed(self) -> int:
        return int.from_bytes(self._stream.update(bytes(7)))
