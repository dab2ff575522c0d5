"""The kit: the one file with which a client joins a federation."""

from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from pydantic import Field, ValidationError

from fedskew_common.base.errors import InputError
from fedskew_common.base.files import write_text
from fedskew_common.base.names import Name
from fedskew_common.base.schema import Schema
from fedskew_common.task.schema import Task


class Kit(Schema):
    version: Literal[1] = 1
    name: Name
    server: str
    """HOST:PORT of the server's gRPC side."""
    ca: str
    certificate: str
    key: str | None = Field(None, repr=False)
    """Absent where the site made its own."""
    task: Task | None = None

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n", private=True)

    @classmethod
    def load(cls, path: Path) -> "Kit":
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            cause = error.strerror
        except (ValidationError, UnicodeDecodeError):
            cause = "it is damaged, not a kit, or from a newer fedskew"
        raise InputError(f"Cannot read the kit {path}: {cause}. `fedskew invite` writes kits.")

    def check(self) -> None:
        """Raise InputError unless key, certificate and CA belong together."""
        if self.key is None:
            raise InputError("This kit holds no key, as the site made its own. Pass it with --key.")
        try:
            certificate = read_certificate(self.certificate)
            read_certificate(self.ca)
            key = serialization.load_pem_private_key(self.key.encode(), None)
        except (ValueError, TypeError) as error:
            raise InputError("The kit's key or certificates are damaged. Get a new kit.") from error
        if key.public_key() != certificate.public_key():
            raise InputError("The key is not the one that this kit was issued for. Check --key.")


def read_certificate(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def certificate_pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def new_key_and_request(name: str) -> tuple[str, str]:
    """A private key, and the signing request that goes to the server in its place."""
    key = new_key()
    request = x509.CertificateSigningRequestBuilder(subject(name)).sign(key, hashes.SHA256())
    return key_pem(key), request.public_bytes(serialization.Encoding.PEM).decode()
