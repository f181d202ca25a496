"""Parses and prints addresses of the form HOST:PORT."""

import ipaddress
import re
from dataclasses import dataclass

_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<name>[A-Za-z0-9.-]+)):(?P<port>[0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    """Holds a host and a port to listen on or connect to. An IPv6 host is kept without its brackets."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _HOST_AND_PORT.fullmatch(text.strip())
        if not match or int(match["port"]) > 65535:
            raise ValueError(f"{text!r} is not HOST:PORT, such as localhost:4855, 0.0.0.0:4855 or [::]:4855")
        return cls((match["v6"] or match["name"]).lower(), int(match["port"]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def local(self) -> "Address":
        """A client on this machine finds the listener here."""
        return Address("localhost", self.port) if self.host in ("0.0.0.0", "::") else self

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
