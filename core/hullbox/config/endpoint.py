"""Works out the URL and the domain at which clients find the server."""

import ipaddress
import re
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel

from hullbox.config.address import Address

DEFAULT_DOMAIN = "hullbox.localhost"
# A certificate's wildcard needs at least two labels after it.
_DOMAIN = re.compile(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})+")
_DEFAULT_PORT = {"http": 80, "https": 443}


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def parse_public_url(text: str) -> str:
    """Check the server's public URL, and return it as scheme://host[:port]."""
    try:
        parts = urlsplit(text.strip())
        host = (parts.hostname or "").rstrip(".").encode("idna").decode()
        valid = parts.scheme in _DEFAULT_PORT and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        valid = False
    if not valid or not (is_ip_address(host) or re.fullmatch(r"[a-z0-9.-]{1,200}", host)):
        raise ValueError(f"{text!r} is not a URL such as https://sandboxes.example.com or http://192.0.2.7:4855")
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError(f"{text!r} has a path, which E2B clients drop. Give Hullbox a host name of its own")
    default_port = _DEFAULT_PORT[parts.scheme]
    authority = str(Address(host, parts.port or default_port)).removesuffix(f":{default_port}")
    return f"{parts.scheme}://{authority}"


def port_url(scheme: str, domain: str, sandbox_id: str, port: int) -> str:
    """Return the URL of a sandbox's port. `domain` is an `Endpoint`'s, so one without a port stands for 443."""
    authority = domain if ":" in domain else f"{domain}:443"
    return f"{scheme}://{port}-{sandbox_id}.{authority.removesuffix(f':{_DEFAULT_PORT[scheme]}')}"


class Endpoint(BaseModel):
    """Says where clients find the server. `serve` stores it, so that `hullbox env` needs neither root nor flags."""

    format_version: int = 1
    url: str
    local_url: str
    """This URL reaches the server from its own host, whatever stands in front of it."""
    domain: str
    """Sandboxes' host names end in this. It includes the port, unless that is 443."""
    trust_bundle: Path | None = None
    """This holds the host's roots and the server's certificate authority, unless the operator gave a certificate."""

    @classmethod
    def of(cls, address: Address, public_url: str | None) -> "Endpoint":
        url = public_url or f"http://{address.local}"
        parts = urlsplit(url)
        host = parts.hostname or ""
        port = parts.port or _DEFAULT_PORT[parts.scheme]
        name = host if public_url and _DOMAIN.fullmatch(host) and not is_ip_address(host) else DEFAULT_DOMAIN
        return cls(url=url, local_url=f"http://{address.local}", domain=name if port == 443 else f"{name}:{port}")

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def domain_name(self) -> str:
        return self.domain.partition(":")[0]
