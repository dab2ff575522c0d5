"""A site's two lasting keys: Ed25519 to sign, and X25519 to share a secret with each other site."""

from functools import lru_cache
from typing import Annotated

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import ConfigDict, Field

from fedskew_common.base.schema import Schema

MOST_SITES = 1000
TAG_BYTES = 16

Key = Annotated[bytes, Field(min_length=32, max_length=32)]
Signature = Annotated[bytes, Field(min_length=64, max_length=64)]
Fingerprint = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class Breach(ValueError):
    """A message breaks the protocol. The text is a site's reason to refuse it."""


class Binary(Schema):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def digest(purpose: str, *parts: bytes) -> bytes:
    """Each part has its length before it, so no two lists of parts hash alike."""
    hashed = hashes.Hash(hashes.SHA256())
    for part in (f"fedskew 1 {purpose}".encode(), *parts):
        hashed.update(len(part).to_bytes(8))
        hashed.update(part)
    return hashed.finalize()


def derive(secret: bytes, context: bytes, length: int = 32) -> bytes:
    return HKDF(hashes.SHA256(), length, None, context).derive(secret)


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise Breach("a site's key is not a usable one") from None


def fingerprint_of(signing_secret: bytes) -> str:
    public = Ed25519PrivateKey.from_private_bytes(signing_secret).public_key()
    return _fingerprint(public.public_bytes_raw())


def _fingerprint(signing: bytes) -> str:
    return digest("fingerprint", signing)[:16].hex()


class PublicKeys(Binary):
    signing: Key
    exchange: Key
    signature: Signature
    """Of the exchange key, so that pinning the signing key pins both."""

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self.signing)

    def verify(self, signature: bytes, message: bytes) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(self.signing).verify(signature, message)
        except InvalidSignature:
            raise Breach(f"a signature of the site {self.fingerprint} is false") from None


@lru_cache(4 * MOST_SITES)
def require_genuine(keys: PublicKeys) -> None:
    keys.verify(keys.signature, digest("exchange key", keys.exchange))


class Keys:
    def __init__(self, signing_secret: bytes, exchange_secret: bytes) -> None:
        self._signing = Ed25519PrivateKey.from_private_bytes(signing_secret)
        self._root = exchange_secret
        self._exchange = X25519PrivateKey.from_private_bytes(self.secret(digest("exchange")))
        self._shared = lru_cache(MOST_SITES)(self._agree)
        exchange = self._exchange.public_key().public_bytes_raw()
        self.public = PublicKeys(
            signing=self._signing.public_key().public_bytes_raw(),
            exchange=exchange,
            signature=self.sign(digest("exchange key", exchange)),
        )

    def sign(self, message: bytes) -> bytes:
        return self._signing.sign(message)

    def secret(self, context: bytes) -> bytes:
        """Known to this site alone. It is derived, so that nothing is held between messages."""
        return derive(self._root, context)

    def secret_with(self, peer: PublicKeys, context: bytes, length: int = 32) -> bytes:
        """Known to this site and the peer."""
        return derive(self._shared(peer), context, length)

    def box(self, to: PublicKeys, context: bytes, plain: bytes) -> bytes:
        return self._cipher(to).encrypt(plain, [context, self.public.signing, to.signing])

    def unbox(self, sender: PublicKeys, context: bytes, box: bytes) -> bytes:
        try:
            return self._cipher(sender).decrypt(box, [context, sender.signing, self.public.signing])
        except InvalidTag:
            raise Breach(
                f"it was passed something that the site {sender.fingerprint} did not send it for"
                " this request"
            ) from None

    def _cipher(self, peer: PublicKeys) -> AESSIV:
        return AESSIV(self.secret_with(peer, b"box", 64))

    def _agree(self, peer: PublicKeys) -> bytes:
        require_genuine(peer)
        return agree(self._exchange, peer.exchange)
