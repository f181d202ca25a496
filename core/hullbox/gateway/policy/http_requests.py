"""Checks one request, and works out what the server is sent in its place. Free of I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from hullbox.domain.destinations import WEB_PORTS, canonical_name, parse_destination
from hullbox.domain.egress import Binding, Injection
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.proxy.redaction import Headers

TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(rb"[^\x00\r\n]*")
_TARGET = re.compile(rb"/[!-~\x80-\xff]*|\*")
_AUTHORITY = re.compile(r"([^:]+)(?::([0-9]{1,5}))?")
_ADDRESS = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")


def _names(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


HOP_BY_HOP = _names("connection keep-alive proxy-connection te transfer-encoding upgrade http2-settings")
_ROUTING = _names("""
    host forwarded x-forwarded-host x-forwarded-server x-host x-http-host-override x-original-host x-original-url
    x-rewrite-url x-forwarded-prefix x-forwarded-uri proxy-authorization x-http-method x-http-method-override
    x-method-override x-original-uri x-original-method x-forwarded-method x-forwarded-path x-envoy-original-path
""")
_CREDENTIALS = _names("authorization x-api-key api-key apikey x-goog-api-key x-auth-token private-token")
# A range or an encoding would hide an echo from the scrubber.
_HIDING = _names("range if-range request-range accept-encoding grpc-accept-encoding")
# These say how to read the body, so Connection cannot have them removed.
_DESCRIBING = _names("content-length content-encoding grpc-encoding")
_METHOD_OVERRIDE = re.compile(r"[?&;][ +]*([_.]method|x.http.method(.override)?|x.method.override)[=\[]", re.IGNORECASE)
_AMBIGUOUS = re.compile(
    r"""
    [\\\x00] | %(u00)?(2e|2f|5c|25)
    | \xc0[\xae\xaf] | \xc1\x9c | \xe0\x80[\xae\xaf]  # Overlong UTF-8 for a dot or a slash.
    | /\.[\s\x1c-\x1f\x85\xa0.]*(/|;|\?|\#|$)
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Request:
    method: bytes
    target: bytes
    authority: bytes
    headers: Headers
    is_websocket: bool = False

    @property
    def path(self) -> str:
        return self.target.partition(b"?")[0].decode("latin-1")


def check_syntax(request: Request) -> None:
    if request.method.upper() in (b"CONNECT", b"TRACE", b"TRACK"):
        raise RefusalError(403, f"the method {request.method.upper().decode()} is never forwarded")
    if not TOKEN.fullmatch(request.method) or not _TARGET.fullmatch(request.target) or b"#" in request.target:
        raise RefusalError(400, "a request's target must be a path")
    if not are_valid(request.headers):
        raise RefusalError(400, "a header is malformed")


def are_valid(headers: Headers) -> bool:
    return all(TOKEN.fullmatch(name) and _VALUE.fullmatch(value) for name, value in headers)


def claimed_name(text: str) -> str | None:
    """The canonical name, or None for an address."""
    if _ADDRESS.fullmatch(text):
        return None
    if (name := canonical_name(text)) is None:
        raise RefusalError(400, "it named a host in a form that is not valid")
    return name


def host_of(request: Request, port: int) -> str | None:
    if not (match := _AUTHORITY.fullmatch(request.authority.decode("latin-1"))):
        raise RefusalError(400, "it named a host in a form that is not valid")
    if (int(match[2]) != port) if match[2] else (port not in WEB_PORTS):
        raise RefusalError(421, "the request names another port than its connection")
    return claimed_name(match[1])


def tokens(headers: Headers, field: bytes) -> set[bytes]:
    return {part.strip().lower() for name, value in headers if name.lower() == field for part in value.split(b",")}


def end_to_end(headers: Headers) -> Headers:
    dropped = HOP_BY_HOP | (tokens(headers, b"connection") - _DESCRIBING)
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def choose(request: Request, name: str, port: int, bound: Sequence[Injection]) -> list[Injection]:
    """Those that fit the request, one for each header. Any port but 80 has TLS that was verified for the name."""
    bindings = [binding for injection in bound for secret in injection.secrets for binding in secret.bindings]
    if any(binding.paths for binding in bindings) and _is_ambiguous(request.path):
        raise RefusalError(400, "its path has dot segments or backslashes, and a credential is bound to paths")
    if any(binding.methods for binding in bindings) and _METHOD_OVERRIDE.search(unquote(request.target)):
        raise RefusalError(400, "its query overrides the method, and a credential is bound to methods")
    chosen: dict[bytes, Injection] = {}
    for injection in bound:
        if port == 80 and (injection.secrets or injection.missing):
            continue
        if injection.missing:
            raise RefusalError(
                403, f"a header rule needs the credential {injection.missing}, which is gone", "credential"
            )
        if all(_fits(binding, request, name, port) for secret in injection.secrets for binding in secret.bindings):
            chosen.setdefault(_as_read(injection.header.encode()), injection)
    for secret in (secret for injection in chosen.values() for secret in injection.secrets):
        if request.is_websocket and not (secret.bindings and all(binding.websocket for binding in secret.bindings)):
            raise RefusalError(403, f"the credential {secret.name} is not enabled for WebSockets", "credential")
    return list(chosen.values())


def outgoing(request: Request, bound: Sequence[Injection], chosen: Sequence[Injection]) -> Headers:
    """Without Host and framing. Where a credential is bound, the guest cannot send one of its own."""
    has_secrets = any(injection.secrets or injection.missing for injection in bound)
    dropped = _ROUTING | HOP_BY_HOP | {_as_read(injection.header.encode()) for injection in bound}
    dropped |= _CREDENTIALS | _HIDING if has_secrets else set()
    kept = [
        (name, value)
        for name, value in end_to_end(request.headers)
        if name.lower() == b"content-length" or ((read := _as_read(name)) not in dropped and read != b"content-length")
    ]
    added = [(injection.header.encode(), injection.value.encode()) for injection in chosen]
    # A team's header rules may no more undo the checks on an installation's credential than a guest may.
    added = [field for field in added if not (has_secrets and _as_read(field[0]) in _ROUTING | _HIDING)]
    return kept + added + [(b"Accept-Encoding", b"identity")] * has_secrets


def _as_read(name: bytes) -> bytes:
    """Many servers read an underscore in a header's name as a dash, and some any punctuation."""
    return re.sub(rb"[^a-z0-9]", b"-", name.lower())


def _fits(binding: Binding, request: Request, name: str, port: int) -> bool:
    return (
        any(parse_destination(host).serves(name, port) for host in binding.hosts)
        and (not binding.methods or request.method.decode() in binding.methods)
        and binding.has_path(request.path)
    )


def _is_ambiguous(path: str) -> bool:
    """Whether some server could take it for a path outside its own prefix. The path itself is never rewritten."""
    for _ in range(3):
        path = unquote(path, encoding="latin-1")
    return bool(_AMBIGUOUS.search(path))
