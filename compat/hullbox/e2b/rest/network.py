"""Translates between E2B's egress options and a network policy."""

import re
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from hullbox.domain.destinations import normalised, parse_destination
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import InvalidError
from hullbox.e2b.rest.models import Json, RequestBody, refuse_unsupported
from hullbox.engine.egress import grants, validation

_ALL_TRAFFIC = "0.0.0.0/0"
_SECRET_PLACEHOLDER = re.compile(r"\$\{e2b\.secrets\.([^{}]*)\}")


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
    egress_proxy: Annotated[Json | None, Field(alias="egressProxy")] = None
    rules: dict[str, list[Rule]] | None = None

    def to_policy(self, allow_internet: bool | None, current: NetworkPolicy) -> NetworkPolicy:
        """Return the policy that replaces the current one. What only the native API can set is kept."""
        headers_by_host = {host: _merge_headers(rules) for host, rules in (self.rules or {}).items()}
        header_values = [value for headers in headers_by_host.values() for value in headers.values()]
        refuse_unsupported(
            {
                "network.dnsServers": self.dns_servers,
                "network.egressProxy": self.egress_proxy,
                "${e2b.identity...} in network.rules": any("${e2b.identity." in value for value in header_values),
            }
        )
        has_internet = allow_internet is not False
        allow = normalised(self.allow_out or (), "network.allowOut", validation.MAX_ENTRIES)
        deny = normalised(self.deny_out or (), "network.denyOut", validation.MAX_ENTRIES, names=False)
        if _domain_names(allow) and _ALL_TRAFFIC not in deny and has_internet:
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
    return {name: value for name, value in fields.items() if value}


def _merge_headers(rules: list[Rule]) -> dict[str, str]:
    """Gather the headers of one host's rules. A later rule overrides an earlier one."""
    headers = {}
    for rule in rules:
        if rule.transform and rule.transform.headers:
            for name, value in rule.transform.headers.items():
                headers[name] = _placeholders_to_references(value)
    return headers


def _placeholders_to_references(value: str) -> str:
    """Replace E2B's placeholders for secrets with a policy's references to credentials."""
    return _SECRET_PLACEHOLDER.sub(lambda match: grants.reference_to(match[1].lower()), value)


def _references_to_placeholders(value: str) -> str:
    return grants.REFERENCE.sub(lambda match: secret_placeholder(match[1]), value)


def _domain_names(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(entry for entry in entries if parse_destination(entry).name)
