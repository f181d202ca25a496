"""Checks network policies and credentials' terms as people write them, and puts them in canonical form."""

import re
from collections.abc import Mapping
from dataclasses import replace

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.credential import MAX_WINDOW_SECONDS, VALUE_MARK, Binding, CredentialTerms
from hullbox.domain.network.destinations import normalised

MAX_ENTRIES = 2000
MAX_RULED_HOSTS = 100
MAX_HEADERS = 50
MAX_VALUE_BYTES = 16 * 1024
MAX_TERMS = 100
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,128}")
_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,127}")
_FRAMING = (
    "host content-length transfer-encoding connection keep-alive proxy-connection te trailer upgrade http2-settings"
)


def header_rules(rules: Mapping[str, Mapping[str, str]], where: str) -> dict[str, dict[str, str]]:
    """Check the headers to set for each host. `where` names the request's field, for errors."""
    if len(rules) > MAX_RULED_HOSTS:
        raise InvalidError(f"{where} may name at most {MAX_RULED_HOSTS} hosts")
    checked: dict[str, dict[str, str]] = {}
    for written, headers in rules.items():
        (host,) = _hosts([written], where)
        here = f"{where}[{written[:300]!r}]"
        if host in checked:
            raise InvalidError(f"{here} names the same host as an earlier entry")
        if len(headers) > MAX_HEADERS or len({name.lower() for name in headers}) < len(headers):
            raise InvalidError(f"{here} may set at most {MAX_HEADERS} headers, each once")
        checked[host] = {_header(name, here): value.strip(" \t") for name, value in headers.items()}
        for name, value in checked[host].items():
            check_value(value or "-", f"{here}: the value of {name}")
    return checked


def credential_name(text: str) -> str:
    name = text.strip().lower()
    if not _NAME.fullmatch(name) or name.startswith("sec_") or name == "rotate-key":
        raise InvalidError(
            f"{text[:200]!r} cannot be a name. It has up to 128 letters, digits, dots, dashes and underscores, "
            "and does not begin with sec_"
        )
    return name


def check_value(value: str, what: str) -> None:
    """Raise unless the value can be sent in a header. The error never quotes it, because it may be a secret."""
    if not 0 < len(value.encode(errors="replace")) <= MAX_VALUE_BYTES:
        raise InvalidError(f"{what} must have from 1 to {MAX_VALUE_BYTES} bytes")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]|^ | $", value):
        raise InvalidError(
            f"{what} cannot go in a header: it has a line break or control character, or a space at one end"
        )


def checked_terms(terms: CredentialTerms) -> CredentialTerms:
    limit = terms.rate_limit
    if limit and not (0 <= limit.requests < 2**53 and 0 < limit.seconds <= MAX_WINDOW_SECONDS):
        raise InvalidError(f"rate_limit needs 0 or more requests, in 1 to {MAX_WINDOW_SECONDS} seconds")
    if form := terms.format:
        if _header(form.header, "header").lower() in ("proxy-authorization", "range", "accept-encoding", "forwarded"):
            raise InvalidError(f"header: {form.header} is never passed on to a host that has a credential")
        if form.template.count(VALUE_MARK) != 1:
            raise InvalidError(f"template must hold {VALUE_MARK} once")
        if not re.fullmatch(r"[^:\x00-\x1f\ud800-\udfff]{0,256}", form.username):
            raise InvalidError("username may have up to 256 characters, and no colon or control character")
        check_value(form.fill("x"), "template")
        if terms.binding is None:
            raise InvalidError("A header format needs hosts")
    return replace(terms, binding=_binding(terms.binding) if terms.binding else None)


def _binding(binding: Binding) -> Binding:
    if not binding.hosts:
        raise InvalidError("methods, paths and websocket need hosts")
    if max(len(binding.methods), len(binding.paths)) > MAX_TERMS:
        raise InvalidError(f"There may be at most {MAX_TERMS} methods and {MAX_TERMS} paths")
    methods = tuple(method.strip().upper() for method in binding.methods)
    if wrong := [method for method in methods if not re.fullmatch(r"[A-Z-]{1,32}", method)]:
        raise InvalidError(f"methods: {wrong[0][:100]!r} is not an HTTP method")
    paths = tuple(re.sub(r"/\*\Z", "/", path.strip()) for path in binding.paths)
    if wrong := [path for path in paths if not re.fullmatch(r"/[!-~]{0,2000}", path) or re.search(r"[?#*]", path)]:
        raise InvalidError(f"paths: {wrong[0][:100]!r} is not a path such as /v1/chat, which also covers all below it")
    hosts = _hosts(binding.hosts, "hosts")
    if any(host.endswith(":80") for host in hosts):
        raise InvalidError("hosts: a credential is never sent to port 80, which has no TLS")
    return Binding(hosts, methods, paths, binding.websocket)


def _hosts(written: list[str] | tuple[str, ...], where: str) -> tuple[str, ...]:
    hosts = normalised(written, where, MAX_TERMS, addresses=False)
    if any(host.partition(":")[0] == "*" for host in hosts):
        raise InvalidError(f"{where}: '*' would send it to every host. Name one, or use *.example.com")
    return hosts


def _header(name: str, where: str) -> str:
    if not _TOKEN.fullmatch(name) or re.sub("[^a-z0-9]", "-", name.lower()) in _FRAMING.split():
        raise InvalidError(f"{where}: {name[:200]!r} is not a header that can be set")
    return name
