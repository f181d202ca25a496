"""Works out what one sandbox is granted from its policy and the credentials of its scopes. It does no I/O."""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.credential import Binding, Credential, CredentialTerms, HeaderFormat, Scope
from hullbox.domain.network.destinations import parse_destination
from hullbox.domain.network.egress import Grant, Injection, NetworkPolicy, ResolvedCredential
from hullbox.engine.identity.tokens import TOKEN_PREFIX

REFERENCE = re.compile(r"\$\{credentials\.([^{}]*)\}")
IDENTITY_PREFIX = "identity:"
"""A header rule refers to an identity token as to a credential, by this and the token's name."""
_ALIAS = re.compile(r"v2\.[0-9a-f]{32}")
MAX_FILLED_CHARACTERS = 32 * 1024
Decrypt = Callable[[Credential], str | None]


def reference_to(name: str) -> str:
    """Return the text that stands for the credential in a header rule."""
    return f"${{credentials.{name}}}"


def new_alias() -> str:
    return f"v2.{secrets.token_hex(16)}"


@dataclass(frozen=True)
class _MergedCredential:
    """Holds the credentials of one name in all scopes, merged into the one that applies."""

    resolved: ResolvedCredential
    format: HeaderFormat | None
    """This is None if no scope binds the credential to any host."""


def scope_precedence(scope: Scope) -> int:
    """Return a number that is higher for a narrower scope."""
    return list(Scope).index(scope)


def group_by_name(credentials: Iterable[Credential]) -> dict[str, list[Credential]]:
    """Group credentials by name, each group from the widest scope to the narrowest. They must come oldest first."""
    by_name: dict[str, list[Credential]] = {}
    for credential in sorted(credentials, key=lambda credential: scope_precedence(credential.scope)):
        by_name.setdefault(credential.name, []).append(credential)
    return by_name


def format_of(chain: Sequence[CredentialTerms]) -> HeaderFormat | None:
    """Return the header format of the widest scope that binds the credential to hosts."""
    return next((terms.format or HeaderFormat() for terms in chain if terms.binding), None)


def require_narrower(terms: CredentialTerms, wider: Sequence[Credential]) -> None:
    """Raise if the terms allow anything that a credential of the same name in a wider scope does not."""
    if terms.format and format_of([credential.terms for credential in wider]) not in (None, terms.format):
        raise InvalidError("A wider scope has a credential of this name, and its header and format cannot be changed")
    for credential in wider:
        if not (terms.binding and credential.terms.binding):
            continue
        if excess := _find_excess(terms.binding, credential.terms.binding):
            raise InvalidError(
                f"The {credential.scope}'s credential {credential.name} is not bound to {excess}, "
                "and a narrower scope can only narrow that"
            )


def grant_for(
    team_id: str,
    policy: NetworkPolicy,
    credentials: Iterable[Credential],
    decrypt: Decrypt,
    tokens: Mapping[str, str] | None = None,
) -> Grant:
    """Fill in the header rules, and add the bound credentials. `tokens` has the signed identity tokens, by name."""
    effective = _merge_scopes(credentials, decrypt) | _as_credentials(tokens or {})
    rules = {
        host: tuple(_injection_for(host, header, text, effective) for header, text in headers.items())
        for host, headers in policy.headers.items()
    }
    narrowest_first = sorted(effective.values(), key=lambda merged: scope_precedence(merged.resolved.scope))[::-1]
    bound = [
        Injection(merged.format.header, merged.format.fill(merged.resolved.value), (merged.resolved,))
        for merged in narrowest_first
        if merged.format
    ]
    return Grant(team_id, policy, rules, tuple(bound))


def check_references(policy: NetworkPolicy, credentials: Iterable[Credential], decrypt: Decrypt) -> None:
    """Raise if a header rule refers to a credential that does not exist, or that may not be used there."""
    effective = _merge_scopes(credentials, decrypt) | _as_credentials(dict.fromkeys(policy.identity_tokens, ""))
    for host, headers in policy.headers.items():
        for header, text in headers.items():
            _fill(host, header, text, effective)


def _merge_scopes(credentials: Iterable[Credential], decrypt: Decrypt) -> dict[str, _MergedCredential]:
    """Return the credentials that apply, each under the alias or else the name by which header rules refer to it."""
    by_reference = {}
    for name, chain in group_by_name(credentials).items():
        holder = next((credential for credential in reversed(chain) if credential.encrypted_value), None)
        value = decrypt(holder) if holder else None
        if holder and value is not None:
            bindings = tuple(credential.terms.binding for credential in chain if credential.terms.binding)
            limits = {credential.id: credential.terms.rate_limit for credential in chain if credential.terms.rate_limit}
            resolved = ResolvedCredential(holder.id, name, holder.scope, holder.version, value, bindings, limits)
            reference = next((credential.alias for credential in chain if credential.alias), name)
            by_reference[reference] = _MergedCredential(resolved, format_of([credential.terms for credential in chain]))
    return by_reference


def _as_credentials(tokens: Mapping[str, str]) -> dict[str, _MergedCredential]:
    """A token's id and version stay the same when it is renewed, so that no connection is closed for that."""
    by_reference = {}
    for name, token in tokens.items():
        reference = IDENTITY_PREFIX + name
        resolved = ResolvedCredential(reference, reference, Scope.SANDBOX, 1, token, (), {}, TOKEN_PREFIX)
        by_reference[reference] = _MergedCredential(resolved, None)
    return by_reference


def _injection_for(host: str, header: str, text: str, effective: dict[str, _MergedCredential]) -> Injection:
    try:
        return _fill(host, header, text, effective)
    except InvalidError:
        # The guest and the audit log see this text, and an alias is as secret as its credential.
        return Injection(header, "", missing=_ALIAS.sub("v2.***", ", ".join(REFERENCE.findall(text))))


def _fill(host: str, header: str, text: str, effective: dict[str, _MergedCredential]) -> Injection:
    where = f"The rule for {header} at {host}"
    used = []
    for name in dict.fromkeys(REFERENCE.findall(text)):
        merged = effective.get(name)
        if merged is None:
            raise InvalidError(f"{where} refers to {_describe_unknown(name, effective)}")
        if merged.format:
            if not all(_covers(binding, host) for binding in merged.resolved.bindings):
                raise InvalidError(f"{where} refers to {name}, which is not bound to that host")
            if (header.lower(), text) != (merged.format.header.lower(), merged.format.fill(reference_to(name))):
                raise InvalidError(f"{where} refers to {name}, which is bound to another header or format")
        used.append(merged.resolved)
    # Measured before it is made, since a short rule can repeat a long value a thousand times.
    growth = sum(len(effective[match[1]].resolved.value) - len(match[0]) for match in REFERENCE.finditer(text))
    if len(text) + growth > MAX_FILLED_CHARACTERS:
        raise InvalidError(f"{where} would have over {MAX_FILLED_CHARACTERS} characters with its secrets filled in")
    return Injection(header, REFERENCE.sub(lambda match: effective[match[1]].resolved.value, text), tuple(used))


def _describe_unknown(reference: str, effective: dict[str, _MergedCredential]) -> str:
    if reference.startswith(IDENTITY_PREFIX):
        name = reference.removeprefix(IDENTITY_PREFIX)
        return f"the identity token {name[:200]!r}, which was not in iam.tokens when the sandbox was created"
    if any(merged.resolved.name == reference for merged in effective.values()):
        return f"the secret {reference!r} by its name, but only its randomized placeholder stands for it"
    return f"the secret {reference[:200]!r}, which does not exist"


def _covers(binding: Binding, host: str) -> bool:
    return any(parse_destination(own).covers(parse_destination(host)) for own in binding.hosts)


def _find_excess(inner: Binding, outer: Binding) -> str | None:
    """Return something that the inner binding allows and the outer one does not.

    Leaving out methods or paths asks for no more, because a request must fit every scope's binding.
    """
    extra = [host for host in inner.hosts if not _covers(outer, host)]
    extra += [method for method in inner.methods if outer.methods and method not in outer.methods]
    extra += [path for path in inner.paths if not outer.has_path(path)]
    if inner.websocket and not outer.websocket:
        extra.append("WebSockets")
    return next(iter(extra), None)
