"""Numbers as fixed-point integers modulo a power of two, where a random mask hides them perfectly.

Such sums are exact, so they do not depend on the masks or on the order of the sites.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedskew_common.masking.keys import Breach, derive, digest
from fedskew_common.models.weights import Layout, Tensor, Weights


@dataclass(frozen=True)
class Code:
    words: int
    """Of 32 bits, for each value."""
    fraction_bits: int

    @property
    def limit(self) -> float:
        """No total may reach it."""
        return math.ldexp(1, 32 * self.words - 1 - self.fraction_bits)


CODES = {
    "float32": Code(1, 25),  # Changes of weights: under 64, in steps of 3e-8.
    "int64": Code(2, 0),  # Whole numbers.
    "float64": Code(20, 256),  # Sums in any units: under 2e115, in steps of 1e-77.
}
"""By the type of the array that is added."""

_ZERO = Tensor(name="", shape=(1,), dtype="int64")
"""Every site adds 0 here. Any other total shows that the masks did not cancel."""
_CHUNK = 2**16
_BLANK = memoryview(bytes(4 * _CHUNK))


def coded_layout(layout: Layout) -> Layout:
    """Of what a site sends for these terms: words x values for each code, the lowest word first."""
    return [
        Tensor(name=kind, shape=(CODES[kind].words, sum(map(_size, tensors))), dtype="int32")
        for kind, tensors in _by_code(layout).items()
    ]


class Total:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        named = sorted(f"{t.name} {t.dtype} {t.shape}".encode() for t in layout)
        self._context = digest("layout", *named)
        # One word wraps round by itself. Several are added apart, and carried at the end.
        self._words: Weights = {
            t.name: np.zeros(t.shape, np.uint32 if t.shape[0] == 1 else np.int64)
            for t in coded_layout(layout)
        }

    @classmethod
    def of(cls, terms: Weights, sites: int) -> "Total":
        """Raises OverflowError unless the terms of this many such sites would fit."""
        total = cls([Tensor(name=n, shape=a.shape, dtype=a.dtype.name) for n, a in terms.items()])
        for kind, tensors in _by_code(total._layout).items():
            start = 0
            for tensor in tensors:
                values = np.ravel(terms.get(tensor.name, 0))
                into = total._words[kind][:, start : (start := start + len(values))]
                _encode(values, CODES[kind], sites, into)
        return total

    def add(self, coded: Weights) -> None:
        for kind, words in self._words.items():
            words += coded[kind].view(np.uint32)

    def mask(self, seed: bytes, sign: int) -> None:
        """Adds or subtracts an AES-256 key stream. A seed serves for one mask only."""
        # Masks cancel only between equal layouts, or one site's terms could be made to line up
        # with places where the others have zeros.
        key = derive(seed, self._context)
        stream = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()
        apply, buffer = np.add if sign > 0 else np.subtract, bytearray(len(_BLANK) + 16)
        for words in self._words.values():
            for start in range(0, words.size, _CHUNK):
                part = words.reshape(-1)[start : start + _CHUNK]
                stream.update_into(_BLANK[: 4 * len(part)], buffer)
                apply(part, np.frombuffer(buffer, "<u4", len(part)), out=part)

    def coded(self) -> Weights:
        return {kind: _carried(words).view(np.int32) for kind, words in self._words.items()}

    def values(self) -> Weights:
        """In double precision, once every mask is gone."""
        found = {}
        for kind, tensors in _by_code(self._layout).items():
            flat, start = _decode(_carried(self._words[kind]), CODES[kind]), 0
            for tensor in tensors:
                part = flat[start : (start := start + _size(tensor))]
                found[tensor.name] = part.reshape(tensor.shape)
        if found.pop(_ZERO.name).any():
            raise Breach("the masks did not cancel")
        return found


def _by_code(layout: Layout) -> dict[str, Layout]:
    ordered = sorted([_ZERO, *layout], key=lambda tensor: tensor.name)
    return {kind: own for kind in CODES if (own := [t for t in ordered if t.dtype == kind])}


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.shape)


def _encode(values: NDArray[Any], code: Code, sites: int, into: NDArray[Any]) -> None:
    # The margin is for rounding. A NaN fails the comparison too.
    if not float(np.abs(values).max(initial=0)) < 0.999 * code.limit / sites:
        raise OverflowError
    whole = np.rint(values * math.ldexp(1, code.fraction_bits))
    if code.words == 1:
        into[0] = whole.astype(np.int32).view(np.uint32)
        return
    for word in reversed(range(code.words)):  # Each of these steps is exact in floating point.
        into[word] = digit = np.trunc(whole * math.ldexp(1, -32 * word))
        whole -= digit * math.ldexp(1, 32 * word)


def _carried(words: NDArray[Any]) -> NDArray[np.uint32]:
    if len(words) == 1:
        return words
    carried, carry = np.empty(words.shape, np.uint32), 0
    for at, word in enumerate(words):
        carry, carried[at] = np.divmod(word + carry, 2**32)
    return carried


def _decode(words: NDArray[np.uint32], code: Code) -> NDArray[np.float64]:
    """In two's complement. The highest word comes first, so that the sign cancels exactly."""
    values: NDArray[np.float64] = words[-1].view(np.int32).astype(np.float64)
    for word in words[-2::-1] if code.words > 1 else []:
        values = values * 2**32 + word
    return values * math.ldexp(1, -code.fraction_bits)
