"""A model that one site encrypts for others, so that the server can carry it and not read it."""

import math
import secrets

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from fedskew_common.base.schema import Schema
from fedskew_common.masking.keys import MOST_SITES, TAG_BYTES, Breach, Keys, PublicKeys, digest
from fedskew_common.masking.protocol import BOX_BYTES, as_rows
from fedskew_common.models.weights import Layout, Tensor, Weights, layout_bytes

_NONCE = bytes(12)  # A key encrypts one model only.


class Sealing(Schema):
    layout: Layout = Field(max_length=10_000)

    @property
    def context(self) -> bytes:
        return digest("sealed model", *(t.model_dump_json().encode() for t in self.layout))


class SealFor(Sealing):
    readers: list[PublicKeys] = Field(max_length=MOST_SITES)

    def sealed_layout(self) -> Layout:
        return [
            Tensor(name="model", shape=(layout_bytes(self.layout) + TAG_BYTES,), dtype="uint8"),
            Tensor(name="keys", shape=(len(self.readers), BOX_BYTES), dtype="uint8"),
        ]

    def seal(self, keys: Keys, model: Weights) -> Weights:
        """The model under a fresh key, and that key in a box for each reader."""
        asked = {tensor.name: (tensor.shape, tensor.dtype) for tensor in self.layout}
        if asked != {name: (array.shape, array.dtype.name) for name, array in model.items()}:
            raise Breach("its tensors are not those that it was asked to seal")
        _require_finite(model)
        key, context = secrets.token_bytes(32), self.context
        plain = b"".join(model[tensor.name].tobytes() for tensor in self.layout)
        return {
            "model": np.frombuffer(AESGCM(key).encrypt(_NONCE, plain, context), np.uint8),
            "keys": as_rows([keys.box(reader, context, key) for reader in self.readers]),
        }


class SealedBy(Sealing):
    origin: PublicKeys

    def open(self, keys: Keys, sealed: Weights) -> Weights:
        """`sealed` has the "model", and this reader's "key"."""
        context, model, start = self.context, {}, 0
        key = keys.unbox(self.origin, context, sealed["key"].tobytes())
        try:
            plain = AESGCM(key).decrypt(_NONCE, sealed["model"].tobytes(), context)
        except InvalidTag:
            raise Breach("the sealed model was changed on its way") from None
        for tensor in self.layout:
            flat = np.frombuffer(plain, tensor.dtype, math.prod(tensor.shape), start)
            model[tensor.name], start = flat.reshape(tensor.shape), start + flat.nbytes
        _require_finite(model)
        return model


def _require_finite(model: Weights) -> None:
    """The server would see to this, if it could read the model."""
    if not all(np.isfinite(array).all() for array in model.values()):
        raise Breach("the model holds NaN or infinite values; lower the learning rate")
