"""Validates and converts HTTP/2 header blocks. Nothing here does I/O."""

from typing import Any

from hullbox.gateway.policy.http_requests import HEADER_FILTER, Request, are_well_formed
from hullbox.http_proxy.headers import Headers, tokens

_REQUEST_PSEUDO_HEADERS = frozenset({b":authority", b":method", b":path", b":scheme"})


def from_h2(headers: Any) -> Headers:
    """Turn h2's header objects into plain pairs."""
    return [(name, value) for name, value in headers]


def parse_request(fields: Headers) -> Request | None:
    """Return the request in a guest's header block, or None if the block is not valid HTTP/2."""
    pseudo = [(name, value) for name, value in fields if name.startswith(b":")]
    # A pseudo-header that does not come first lands among these, where its name is not well formed.
    regular = fields[len(pseudo) :]
    pseudo_by_name = dict(pseudo)
    hosts = {value.lower() for name, value in fields if name in (b":authority", b"host")}
    is_valid = (
        len(pseudo_by_name) == len(pseudo)
        and pseudo_by_name.keys() <= _REQUEST_PSEUDO_HEADERS
        and b":method" in pseudo_by_name
        and len(hosts) == 1
        and are_well_formed([(name.removeprefix(b":"), value) for name, value in pseudo] + regular)
        and all(name == name.lower() and (name == b"te" or name not in HEADER_FILTER.hop_by_hop) for name, _ in regular)
        and len([name for name, _ in regular if name == b"content-length"]) <= 1
    )
    if not is_valid:
        return None
    return Request(pseudo_by_name[b":method"], pseudo_by_name.get(b":path", b""), hosts.pop(), regular)


def for_server(request: Request, authority: bytes, approved_headers: Headers) -> Headers:
    """Return the header block that the server gets for an approved request."""
    fields = [
        (b":authority", authority),
        (b":method", request.method),
        (b":path", request.target),
        (b":scheme", b"https"),
    ]
    fields += [(name.lower(), value) for name, value in approved_headers]
    if b"trailers" in tokens(request.headers, b"te"):
        fields.append((b"te", b"trailers"))  # gRPC servers require it.
    return fields


def for_guest(fields: Headers) -> Headers:
    """Return a server's header block without its pseudo-headers, and without Alt-Svc, which would offer HTTP/3."""
    return [(name, value) for name, value in fields if not name.startswith(b":") and name != b"alt-svc"]
