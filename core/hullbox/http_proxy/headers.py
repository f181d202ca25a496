"""Separates the headers that a proxy forwards from those that describe only one hop (RFC 9110, section 7.6.1)."""

from collections.abc import Iterable
from dataclasses import dataclass

Headers = list[tuple[bytes, bytes]]

HOP_BY_HOP = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"te", b"transfer-encoding", b"upgrade"})


def tokens(headers: Iterable[tuple[bytes, bytes]], wanted: bytes) -> set[bytes]:
    """Return the items of a comma-separated header, in lower case. Give the header's name in lower case."""
    return {item.strip().lower() for name, value in headers if name.lower() == wanted for item in value.split(b",")}


def overridden_length(headers: Headers) -> list[bytes]:
    """Return the name Content-Length if Transfer-Encoding overrides that header, so that it is not forwarded."""
    return [b"content-length"] if tokens(headers, b"transfer-encoding") else []


@dataclass(frozen=True)
class HeaderFilter:
    """Removes a message's hop-by-hop headers, including those that its Connection header names."""

    hop_by_hop: frozenset[bytes]
    protected: frozenset[bytes]
    """A sender cannot have these removed by naming them in Connection."""

    def end_to_end(self, headers: Headers, *also_dropped: bytes) -> Headers:
        """Return the headers to forward. Give the names in `also_dropped` in lower case."""
        named_by_sender = tokens(headers, b"connection") - self.protected
        dropped = self.hop_by_hop.union(named_by_sender, also_dropped)
        return [(name, value) for name, value in headers if name.lower() not in dropped]
