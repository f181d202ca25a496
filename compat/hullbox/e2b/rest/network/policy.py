"""Translates between E2B's egress options and a network policy."""

import re
from dataclasses import replace
from ipaddress import IPv4Address
from typing import Annotated

from pydantic import Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.destinations import normalised, parse_destination
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.network.host_service import names_a_service
from hullbox.e2b.rest.models import Json, RequestBody
from hullbox.e2b.rest.network.egress_proxy import ProxyOptions, proxy_fields
from hullbox.engine.egress import grants, validation

_ALL_TRAFFIC = "0.0.0.0/0"
_MAX_DNS_SERVERS = 10
_PLACEHOLDER = re.compile(r"\$\{e2b\.(?:secrets\.(?P<secret>[^{}]*)|identity\.tokens\.(?P<token>[^{}]*))\}")


def secret_placeholder(name: str) -> str:
    """Return the text that stands for a secret's value in one of E2B's header rules."""
    return f"${{e2b.secrets.{name}}}"


class Transform(RequestBody):
    """Holds the headers that the gateway sets on a request."""

    headers: dict[str, str] | None = None


class Rule(RequestBody):
    """Says how the gateway changes a sandbox's requests to one host."""

    transform: Transform | None = None


class EgressOptions(RequestBody):
    """Says where a sandbox's traffic may go, and which headers are added to it."""

    allow_out: Annotated[list[str] | None, Field(alias="allowOut")] = None
    deny_out: Annotated[list[str] | None, Field(alias="denyOut")] = None
    dns_servers: Annotated[list[str] | None, Field(alias="dnsServers")] = None
    egress_proxy: Annotated[ProxyOptions | None, Field(alias="egressProxy")] = None
    rules: dict[str, list[Rule]] | None = None

    def to_policy(self, allow_internet: bool | None, current: NetworkPolicy) -> NetworkPolicy:
        """Return the policy that replaces the current one. What these options cannot express is kept."""
        headers_by_host = {host: _merge_headers(rules) for host, rules in (self.rules or {}).items()}
        has_internet = allow_internet is not False
        allow = normalised(self.allow_out or (), "network.allowOut", validation.MAX_ENTRIES)
        deny = normalised(self.deny_out or (), "network.denyOut", validation.MAX_ENTRIES, names=False)
        # No default allows a service, so naming one makes sense beside the whole internet too.
        if not all(map(names_a_service, _domain_names(allow))) and _ALL_TRAFFIC not in deny and has_internet:
            raise InvalidError(
                f"network.allowOut names a domain, so network.denyOut must hold {_ALL_TRAFFIC} (ALL_TRAFFIC). "
                "Otherwise all other traffic would be allowed too."
            )
        return replace(
            current,
            internet=has_internet,
            allow=allow,
            deny=deny + _domain_names(current.deny),
            headers=validation.header_rules(headers_by_host, "network.rules"),
            proxy=self.egress_proxy.to_proxy() if self.egress_proxy else None,
            dns_servers=None if self.dns_servers is None else _dns_servers(self.dns_servers),
        )


class NetworkUpdate(EgressOptions):
    """Replaces the egress options of a sandbox that exists."""

    allow_internet_access: bool | None = None


def egress_fields(policy: NetworkPolicy) -> Json:
    """Describe a policy as E2B's options. Those that are empty are left out, and so is what they cannot express."""
    rules = {}
    for host, headers in policy.headers.items():
        e2b_headers = {name: _references_to_placeholders(value) for name, value in headers.items()}
        rules[host] = [{"transform": {"headers": e2b_headers}}]
    denied_addresses = [entry for entry in policy.deny if not parse_destination(entry).name]
    fields = {"allowOut": policy.allow, "denyOut": denied_addresses, "rules": rules}
    reply: Json = {name: value for name, value in fields.items() if value}
    if policy.proxy:
        reply["egressProxy"] = proxy_fields(policy.proxy)
    if policy.dns_servers is not None:  # To E2B's clients, an empty list differs from none.
        reply["dnsServers"] = policy.dns_servers
    return reply


def _dns_servers(texts: list[str]) -> tuple[str, ...]:
    if len(texts) > _MAX_DNS_SERVERS:
        raise InvalidError(f"network.dnsServers may have at most {_MAX_DNS_SERVERS} entries")
    addresses = []
    for index, text in enumerate(texts):
        try:
            addresses.append(str(IPv4Address(text.strip())))
        except ValueError:
            raise InvalidError(f"network.dnsServers[{index}]: {text[:100]!r} is not an IPv4 address") from None
    return tuple(addresses)


def _merge_headers(rules: list[Rule]) -> dict[str, str]:
    """Gather the headers of one host's rules. A later rule overrides an earlier one."""
    headers = {}
    for rule in rules:
        if rule.transform and rule.transform.headers:
            for name, value in rule.transform.headers.items():
                headers[name] = _placeholders_to_references(value)
    return headers


def _placeholders_to_references(value: str) -> str:
    """Replace E2B's placeholders for secrets and identity tokens with a policy's references to credentials."""

    def reference(match: re.Match[str]) -> str:
        if match["token"] is None:
            return grants.reference_to(match["secret"].lower())
        return grants.reference_to(grants.IDENTITY_PREFIX + match["token"])

    replaced = _PLACEHOLDER.sub(reference, value)
    if "${e2b.identity." in replaced:
        raise InvalidError("network.rules: an identity token is written as ${e2b.identity.tokens.NAME}")
    return replaced


def _references_to_placeholders(value: str) -> str:
    def placeholder(match: re.Match[str]) -> str:
        if match[1].startswith(grants.IDENTITY_PREFIX):
            return f"${{e2b.identity.tokens.{match[1].removeprefix(grants.IDENTITY_PREFIX)}}}"
        return secret_placeholder(match[1])

    return grants.REFERENCE.sub(placeholder, value)


def _domain_names(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(entry for entry in entries if parse_destination(entry).name)
