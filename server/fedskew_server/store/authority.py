"""The federation's own certificate authority."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID

from fedskew_common.base.errors import InputError
from fedskew_common.base.files import write_text
from fedskew_common.wire.addresses import as_ip
from fedskew_common.wire.kit import certificate_pem, key_pem, new_key, read_certificate, subject

CA_LIFETIME = timedelta(days=20 * 365)
BACKDATING = timedelta(days=1)  # Edge machines' clocks run behind.
HTTPS_LIFETIME = timedelta(days=820)  # Apple's systems refuse over 825, with the backdating.


class Authority:
    def __init__(self, folder: Path) -> None:
        """Open the CA in `folder`, making it on first use."""
        key_path, certificate_path = folder / "ca.key", folder / "ca.crt"
        if not certificate_path.exists():
            key = new_key()
            write_text(key_path, key_pem(key), private=True)
            write_text(certificate_path, certificate_pem(_self_signed(key)))
        try:
            self.pem = certificate_path.read_text(encoding="ascii")
            self.certificate = read_certificate(self.pem)
            loaded = serialization.load_pem_private_key(key_path.read_bytes(), None)
        except (OSError, ValueError) as error:
            raise InputError(
                f"The CA in {folder} cannot be read ({error}). Restore ca.key and ca.crt from a"
                " backup; with a new CA, every client needs a new kit."
            ) from error
        self._key = cast(ec.EllipticCurvePrivateKey, loaded)

    def issue_client(
        self, name: str, key: CertificatePublicKeyTypes, lifetime: timedelta
    ) -> x509.Certificate:
        builder = self._leaf(
            name, key, datetime.now(UTC) + lifetime, ExtendedKeyUsageOID.CLIENT_AUTH
        )
        return builder.sign(self._key, hashes.SHA256())

    def server_credentials(
        self, hosts: Sequence[str], lifetime: timedelta = CA_LIFETIME
    ) -> tuple[str, str]:
        """A new key and certificate, made at each start so that they name today's hosts."""
        key = new_key()
        names = [x509.IPAddress(ip) if (ip := as_ip(h)) else x509.DNSName(h) for h in hosts]
        expiry = min(self.certificate.not_valid_after_utc, datetime.now(UTC) + lifetime)
        builder = self._leaf(
            "fedskew server", key.public_key(), expiry, ExtendedKeyUsageOID.SERVER_AUTH
        )
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return key_pem(key), certificate_pem(builder.sign(self._key, hashes.SHA256()))

    def _leaf(
        self,
        name: str,
        key: CertificatePublicKeyTypes,
        expiry: datetime,
        use: x509.ObjectIdentifier,
    ) -> x509.CertificateBuilder:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            _builder(self.certificate.subject, subject(name), key, expiry)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([use]), critical=False)
            .add_extension(issuer, critical=False)
        )


def _builder(
    issuer: x509.Name, name: x509.Name, key: CertificatePublicKeyTypes, expiry: datetime
) -> x509.CertificateBuilder:
    serial, start = x509.random_serial_number(), datetime.now(UTC) - BACKDATING
    builder = x509.CertificateBuilder(issuer, name, key, serial, start, expiry)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = subject(f"fedskew CA {x509.random_serial_number() % 16**8:08x}")
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        _builder(name, name, key.public_key(), datetime.now(UTC) + CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )
