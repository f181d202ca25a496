"""Works out what one sandbox is granted from its policy and the credentials of its scopes. Free of I/O."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hullbox.domain.credential import Credential, CredentialTerms, HeaderFormat
from hullbox.domain.destinations import parse_destination
from hullbox.domain.egress import Binding, Grant, Injection, NetworkPolicy, ResolvedCredential, Scope
from hullbox.domain.errors import InvalidError

REFERENCE = re.compile(r"\$\{credentials\.([^{}]*)\}")
MAX_FILLED_CHARACTERS = 32 * 1024
Unseal = Callable[[Credential], str | None]


def reference_to(name: str) -> str:
    """What stands for the credential in a header rule."""
    return f"${{credentials.{name}}}"


@dataclass(frozen=True)
class _Effective:
    secret: ResolvedCredential
    format: HeaderFormat | None
    """None if it is bound nowhere."""


def chains(credentials: Iterable[Credential]) -> dict[str, list[Credential]]:
    """By name, from the widest scope to the nearest. They must come oldest first."""
    found: dict[str, list[Credential]] = {}
    for credential in sorted(credentials, key=lambda credential: list(Scope).index(credential.scope)):
        found.setdefault(credential.name, []).append(credential)
    return found


def format_of(chain: Sequence[CredentialTerms]) -> HeaderFormat | None:
    """The widest scope that binds it fixes the header."""
    return next((terms.format or HeaderFormat() for terms in chain if terms.binding), None)


def require_narrower(terms: CredentialTerms, wider: Sequence[Credential]) -> None:
    if terms.format and format_of([credential.terms for credential in wider]) not in (None, terms.format):
        raise InvalidError("A wider scope has a credential of this name, and its header and format cannot be changed")
    for credential in wider:
        if terms.binding and credential.terms.binding and (beyond := _beyond(terms.binding, credential.terms.binding)):
            raise InvalidError(
                f"The {credential.scope}'s credential {credential.name} is not bound to {beyond}, "
                "and a nearer scope can only narrow that"
            )


def grant_for(team_id: str, policy: NetworkPolicy, credentials: Iterable[Credential], unseal: Unseal) -> Grant:
    effective = _effective(credentials, unseal)
    rules = {
        host: tuple(_fill_or_miss(host, header, text, effective) for header, text in headers.items())
        for host, headers in policy.headers.items()
    }
    nearest_first = sorted(effective.values(), key=lambda found: list(Scope).index(found.secret.scope))[::-1]
    bound = (Injection(e.format.header, e.format.fill(e.secret.value), (e.secret,)) for e in nearest_first if e.format)
    return Grant(team_id, policy, rules, tuple(bound))


def check_references(policy: NetworkPolicy, credentials: Iterable[Credential], unseal: Unseal) -> None:
    effective = _effective(credentials, unseal)
    for host, headers in policy.headers.items():
        for header, text in headers.items():
            _fill(host, header, text, effective)


def _effective(credentials: Iterable[Credential], unseal: Unseal) -> dict[str, _Effective]:
    found = {}
    for name, chain in chains(credentials).items():
        holder = next((credential for credential in reversed(chain) if credential.sealed), None)
        if holder and (value := unseal(holder)) is not None:
            bindings = tuple(credential.terms.binding for credential in chain if credential.terms.binding)
            limits = {credential.id: credential.terms.rate_limit for credential in chain if credential.terms.rate_limit}
            secret = ResolvedCredential(holder.id, name, holder.scope, holder.version, value, bindings, limits)
            found[name] = _Effective(secret, format_of([credential.terms for credential in chain]))
    return found


def _fill_or_miss(host: str, header: str, text: str, effective: dict[str, _Effective]) -> Injection:
    try:
        return _fill(host, header, text, effective)
    except InvalidError:
        return Injection(header, "", missing=", ".join(REFERENCE.findall(text)))


def _fill(host: str, header: str, text: str, effective: dict[str, _Effective]) -> Injection:
    where, secrets = f"The rule for {header} at {host}", []
    for name in dict.fromkeys(REFERENCE.findall(text)):
        if (found := effective.get(name)) is None:
            raise InvalidError(f"{where} refers to the secret {name[:200]!r}, which does not exist")
        if found.format:
            if not all(_covers(binding, host) for binding in found.secret.bindings):
                raise InvalidError(f"{where} refers to {name}, which is not bound to that host")
            if (header.lower(), text) != (found.format.header.lower(), found.format.fill(reference_to(name))):
                raise InvalidError(f"{where} refers to {name}, which is bound to another header or format")
        secrets.append(found.secret)
    # Measured before it is made, since a short rule can repeat a long value a thousand times.
    growth = sum(len(effective[match[1]].secret.value) - len(match[0]) for match in REFERENCE.finditer(text))
    if len(text) + growth > MAX_FILLED_CHARACTERS:
        raise InvalidError(f"{where} would have over {MAX_FILLED_CHARACTERS} characters with its secrets filled in")
    return Injection(header, REFERENCE.sub(lambda match: effective[match[1]].secret.value, text), tuple(secrets))


def _covers(binding: Binding, host: str) -> bool:
    return any(parse_destination(own).covers(parse_destination(host)) for own in binding.hosts)


def _beyond(inner: Binding, outer: Binding) -> str | None:
    """Leaving out methods or paths asks for no more, since a request must fit every scope's binding."""
    extra = [host for host in inner.hosts if not _covers(outer, host)]
    extra += [method for method in inner.methods if outer.methods and method not in outer.methods]
    extra += [path for path in inner.paths if not outer.has_path(path)]
    extra += ["WebSockets"] * (inner.websocket and not outer.websocket)
    return next(iter(extra), None)
