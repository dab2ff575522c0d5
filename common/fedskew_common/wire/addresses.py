"""Host and port."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from fedskew_common.base.errors import InputError


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port is not None and parts.netloc == text:
                return cls(ascii_host(parts.hostname), parts.port)
        except ValueError:
            pass
        raise InputError(f"{text!r} is not an address. Write HOST:PORT, as in fl.example.org:443.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def ascii_host(host: str) -> str:
    """As resolvers and certificates spell it. Raises ValueError if they cannot."""
    return host.encode("idna").decode()


def as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    ip = as_ip(host)
    return ip.is_loopback if ip else host == "localhost"
