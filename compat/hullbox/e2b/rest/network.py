"""E2B's egress options."""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from hullbox.domain.destinations import normalised, parse_destination
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import InvalidError
from hullbox.e2b.errors import refuse_unsupported
from hullbox.engine.egress import grants, validation
from hullbox.web.bodies import Body

_ALL_TRAFFIC = "0.0.0.0/0"
_PLACEHOLDER = re.compile(r"\$\{e2b\.secrets\.([^{}]*)\}")


def placeholder(name: str) -> str:
    return f"${{e2b.secrets.{name}}}"


class Transform(Body):
    headers: dict[str, str] | None = None


class Rule(Body):
    transform: Transform | None = None


class EgressOptions(Body):
    allow_out: Annotated[list[str] | None, Field(alias="allowOut")] = None
    deny_out: Annotated[list[str] | None, Field(alias="denyOut")] = None
    dns_servers: Annotated[list[str] | None, Field(alias="dnsServers")] = None
    egress_proxy: Annotated[dict[str, Any] | None, Field(alias="egressProxy")] = None
    rules: dict[str, list[Rule]] | None = None

    def to_policy(self, internet: bool | None, before: NetworkPolicy) -> NetworkPolicy:
        """What only the native API can set is kept from before."""
        written = {
            host: {name: value for rule in rules for name, value in _headers(rule).items()}
            for host, rules in (self.rules or {}).items()
        }
        values = [value for headers in written.values() for value in headers.values()]
        refuse_unsupported(
            {
                "network.dnsServers": self.dns_servers,
                "network.egressProxy": self.egress_proxy,
                "${e2b.identity...} in network.rules": any("${e2b.identity." in value for value in values),
            }
        )
        allow = normalised(self.allow_out or (), "network.allowOut", validation.MAX_ENTRIES)
        deny = normalised(self.deny_out or (), "network.denyOut", validation.MAX_ENTRIES, names=False)
        if _names(allow) and _ALL_TRAFFIC not in deny and internet is not False:
            raise InvalidError(
                f"network.allowOut names a domain, so network.denyOut must hold {_ALL_TRAFFIC} (ALL_TRAFFIC). "
                "Otherwise all other traffic would be allowed too."
            )
        headers = validation.header_rules(written, "network.rules")
        return replace(
            before, internet=internet is not False, allow=allow, deny=deny + _names(before.deny), headers=headers
        )


class NetworkUpdate(EgressOptions):
    allow_internet_access: bool | None = None


def described(policy: NetworkPolicy) -> dict[str, Any]:
    def as_written(text: str) -> str:
        return grants.REFERENCE.sub(lambda match: placeholder(match[1]), text)

    rules = {
        host: [{"transform": {"headers": {name: as_written(text) for name, text in headers.items()}}}]
        for host, headers in policy.headers.items()
    }
    deny_out = [entry for entry in policy.deny if not parse_destination(entry).name]
    return {
        name: value for name, value in {"allowOut": policy.allow, "denyOut": deny_out, "rules": rules}.items() if value
    }


def _headers(rule: Rule) -> dict[str, str]:
    written = rule.transform.headers or {} if rule.transform else {}
    return {name: _PLACEHOLDER.sub(lambda m: grants.reference_to(m[1].lower()), text) for name, text in written.items()}


def _names(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(entry for entry in entries if parse_destination(entry).name)
