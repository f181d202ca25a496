"""Checks one HTTP request, and works out the headers that the server gets. Nothing here does I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from hullbox.domain.network.credential import Binding
from hullbox.domain.network.destinations import WEB_PORTS, canonical_name, parse_destination
from hullbox.domain.network.egress import Injection
from hullbox.domain.network.host_service import ServiceTarget
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.http_proxy.headers import HOP_BY_HOP, HeaderFilter, Headers

_TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(rb"[^\x00\r\n]*")
_TARGET = re.compile(rb"/[!-~\x80-\xff]*|\*")
_AUTHORITY = re.compile(r"([^:]+)(?::([0-9]{1,5}))?")
_ADDRESS = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")


def _names(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


HEADER_FILTER = HeaderFilter(
    hop_by_hop=HOP_BY_HOP | {b"http2-settings"},
    # These say how to read the body, which the redactor has to know.
    protected=_names("content-length content-encoding grpc-encoding"),
)
# With these a server could act on another host, path or method than the one that was checked.
_ROUTING_HEADERS = _names("""
    host forwarded x-forwarded-host x-forwarded-server x-host x-http-host-override x-original-host x-original-url
    x-rewrite-url x-forwarded-prefix x-forwarded-uri proxy-authorization x-http-method x-http-method-override
    x-method-override x-original-uri x-original-method x-forwarded-method x-forwarded-path x-envoy-original-path
""")
_CREDENTIAL_HEADERS = _names("authorization x-api-key api-key apikey x-goog-api-key x-auth-token private-token")
# A range or an encoding would hide an echoed credential from the redactor.
_ECHO_HIDING_HEADERS = _names("range if-range request-range accept-encoding grpc-accept-encoding")
_METHOD_OVERRIDE = re.compile(r"[?&;][ +]*([_.]method|x.http.method(.override)?|x.method.override)[=\[]", re.IGNORECASE)
_AMBIGUOUS_PATH = re.compile(
    r"""
    [\\\x00] | %(u00)?(2e|2f|5c|25)
    | \xc0[\xae\xaf] | \xc1\x9c | \xe0\x80[\xae\xaf]  # Overlong UTF-8 for a dot or a slash.
    | /\.[\s\x1c-\x1f\x85\xa0.]*(/|;|\?|\#|$)
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Request:
    """Holds the head of a guest's request, in the same form for HTTP/1.1 and HTTP/2."""

    method: bytes
    target: bytes
    authority: bytes
    headers: Headers
    is_websocket: bool = False

    @property
    def path(self) -> str:
        return self.target.partition(b"?")[0].decode("latin-1")


def check_syntax(request: Request) -> None:
    """Refuse a request that is malformed, or whose method opens a tunnel or echoes headers."""
    if request.method.upper() in (b"CONNECT", b"TRACE", b"TRACK"):
        raise EgressRefusalError(403, f"the method {request.method.upper().decode()} is never forwarded")
    if not _TOKEN.fullmatch(request.method) or not _TARGET.fullmatch(request.target) or b"#" in request.target:
        raise EgressRefusalError(400, "a request's target must be a path")
    if not are_well_formed(request.headers):
        raise EgressRefusalError(400, "a header is malformed")


def are_well_formed(headers: Headers) -> bool:
    return all(_TOKEN.fullmatch(name) and _HEADER_VALUE.fullmatch(value) for name, value in headers)


def claimed_name(text: str) -> str | None:
    """Return the canonical form of the host that a guest named, or None if it gave an address."""
    if _ADDRESS.fullmatch(text):
        return None
    name = canonical_name(text)
    if name is None:
        raise EgressRefusalError(400, "it named a host in a form that is not valid")
    return name


def host_of(request: Request, port: int) -> str | None:
    """Return the name that the request claims. Refuse it if it names another port than that of its connection."""
    match = _AUTHORITY.fullmatch(request.authority.decode("latin-1"))
    if not match:
        raise EgressRefusalError(400, "it named a host in a form that is not valid")
    host, named_port = match.groups()
    is_same_port = int(named_port) == port if named_port else port in WEB_PORTS
    if not is_same_port:
        raise EgressRefusalError(421, "the request names another port than its connection")
    return claimed_name(host)


def choose_injections(
    request: Request, name: str, port: int, bound: Sequence[Injection], service: ServiceTarget | None = None
) -> list[Injection]:
    """Return those of the injections bound to the host that fit the request, at most one for each header.

    A connection to any port but 80 has TLS that was verified for the name, so only port 80 gets no credentials.
    A service gets them at any port, since an admin has chosen both its address and whether it has TLS.
    """
    bindings = [binding for injection in bound for credential in injection.secrets for binding in credential.bindings]
    if any(binding.paths for binding in bindings) and _is_ambiguous(request.path):
        raise EgressRefusalError(400, "its path has dot segments or backslashes, and a credential is bound to paths")
    if any(binding.methods for binding in bindings) and _METHOD_OVERRIDE.search(unquote(request.target)):
        raise EgressRefusalError(400, "its query overrides the method, and a credential is bound to methods")
    chosen: dict[bytes, Injection] = {}
    for injection in bound:
        if port == 80 and service is None and (injection.secrets or injection.missing):
            continue
        if injection.missing:
            reason = f"a header rule needs the credential {injection.missing}, which is gone"
            raise EgressRefusalError(403, reason, "credential")
        if all(
            _fits(binding, request, name, port, service)
            for credential in injection.secrets
            for binding in credential.bindings
        ):
            chosen.setdefault(_normalised(injection.header.encode()), injection)
    if request.is_websocket:
        for injection in chosen.values():
            _require_websocket_bindings(injection)
    return list(chosen.values())


def upstream_headers(request: Request, bound: Sequence[Injection], chosen: Sequence[Injection]) -> Headers:
    """Return the headers for the server, except Host and Transfer-Encoding, which the caller adds.

    Where a credential is bound to the host, the guest cannot send a credential of its own.
    """
    has_credentials = any(injection.secrets or injection.missing for injection in bound)
    injected_names = {_normalised(injection.header.encode()) for injection in bound}
    # Content-Length itself is kept below. It is listed here to drop a look-alike such as Content_Length.
    dropped = _ROUTING_HEADERS.union(HEADER_FILTER.hop_by_hop, injected_names, [b"content-length"])
    if has_credentials:
        dropped |= _CREDENTIAL_HEADERS | _ECHO_HIDING_HEADERS
    headers = [
        (name, value)
        for name, value in HEADER_FILTER.end_to_end(request.headers)
        if name.lower() == b"content-length" or _normalised(name) not in dropped
    ]
    for injection in chosen:
        name = injection.header.encode()
        # A team's header rules may no more undo the checks on an installation's credential than a guest may.
        if has_credentials and _normalised(name) in _ROUTING_HEADERS | _ECHO_HIDING_HEADERS:
            continue
        headers.append((name, injection.value.encode()))
    if has_credentials:
        headers.append((b"Accept-Encoding", b"identity"))
    return headers


def _require_websocket_bindings(injection: Injection) -> None:
    """A WebSocket's frames are not redacted, so each credential must have been enabled for them."""
    for credential in injection.secrets:
        if not (credential.bindings and all(binding.websocket for binding in credential.bindings)):
            raise EgressRefusalError(
                403, f"the credential {credential.name} is not enabled for WebSockets", "credential"
            )


def _normalised(name: bytes) -> bytes:
    """Return a header's name as a server may read it. Many take an underscore for a dash, and some any punctuation."""
    return re.sub(rb"[^a-z0-9]", b"-", name.lower())


def _fits(binding: Binding, request: Request, name: str, port: int, service: ServiceTarget | None) -> bool:
    hosts = map(parse_destination, binding.hosts)
    return (
        any(service.is_named_by(host) if service else host.serves(name, port) for host in hosts)
        and (not binding.methods or request.method.decode() in binding.methods)
        and binding.has_path(request.path)
    )


def _is_ambiguous(path: str) -> bool:
    """Say whether some server could take the path for one outside its own prefix. A path is never rewritten."""
    for _ in range(3):
        path = unquote(path, encoding="latin-1")
    return bool(_AMBIGUOUS_PATH.search(path))
