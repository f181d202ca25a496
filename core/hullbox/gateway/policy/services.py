"""Decides on a sandbox's traffic to named services. Nothing here does I/O.

The first of these that matches decides:

1. The operator's deny list, and then the sandbox's, deny the service's name.
2. A name that the sandbox's allowlist lacks is denied, whatever the sandbox's default.
3. A service that is not granted to the sandbox's team is denied.
4. The operator's deny list denies the service's real address, and so does its being a port of Hullbox's own.

A name under the services' domain is decided here alone. It never leads to another host, and no other name leads to a
service.
"""

from collections.abc import Collection
from ipaddress import IPv4Address

from hullbox.domain.network.destinations import WEB_PORTS, Destination
from hullbox.domain.network.egress import Grant
from hullbox.domain.network.host_service import (
    ServiceProtocol,
    ServiceTarget,
    is_service_host,
    virtual_address,
    why_forbidden,
)
from hullbox.gateway.policy.rules import (
    Action,
    Attempt,
    CompiledPolicy,
    OperatorRules,
    Protocol,
    Verdict,
    final_denial,
)

RULE = "service"
_NOT_GRANTED = final_denial(RULE, "no service of that name is granted to the sandbox's team")
_NOT_ON_ALLOWLIST = Verdict(Action.DENY, "default", "a service has to be on the sandbox's allowlist")


def operator_denial(operator: OperatorRules, service: ServiceTarget, is_on_host: bool) -> Verdict | None:
    """Return a denial if no sandbox may reach the service. `is_on_host` is about its real address."""
    for rule in operator.deny:
        if rule.has_address(service.address, service.port) or _denies(rule, service.host, service.guest_ports):
            return final_denial(f"operator:{rule}", "the server's operator has denied it")
    if reason := why_forbidden(service.address):
        return final_denial("private", reason)
    is_own_port = is_on_host and service.port == operator.own_port
    if is_own_port or operator.own_listeners.include(service.address, service.port, is_on_host):
        return final_denial("host", "it is one of Hullbox's own ports")
    return None


class PolicyWithServices(CompiledPolicy):
    """Adds the services of a grant to the decisions about all other hosts."""

    def __init__(self, operator: OperatorRules, grant: Grant) -> None:
        super().__init__(operator, grant)
        self._services_by_host = {service.host: service for service in grant.services}
        self._services_by_address = {virtual_address(service.host): service for service in grant.services}

    def service_at(self, address: IPv4Address) -> ServiceTarget | None:
        """Return the granted service for which this virtual address stands."""
        return self._services_by_address.get(address)

    def decide_lookup(self, name: str) -> Verdict:
        return self._decide_service(name, is_on_host=False) if is_service_host(name) else super().decide_lookup(name)

    def decide_connection(self, attempt: Attempt) -> Verdict:
        host = _service_host_at(attempt)
        if host is None:
            if is_service_host(attempt.name):
                return final_denial("attribution", f"{attempt.address} is not an address of that name")
            return super().decide_connection(attempt)
        verdict = self._decide_service(host, attempt.is_on_host)
        if verdict.action == Action.DENY:
            return verdict
        service = self._services_by_host[host]
        if service != attempt.service:
            return final_denial("update", "the service has been changed")
        if attempt.port not in service.guest_ports:
            return final_denial(RULE, f"the service does not have the port {attempt.port}")
        if service.protocol == ServiceProtocol.TCP:
            return verdict
        # The service's port may have other virtual hosts, which stay closed.
        if attempt.name != host:
            return final_denial("attribution", f"that address serves only HTTP requests for {host}")
        return Verdict(Action.INSPECT, verdict.rule)

    def protocol_of(self, attempt: Attempt) -> Protocol:
        service = attempt.service
        if service is None:
            return super().protocol_of(attempt)
        if service.protocol == ServiceProtocol.TCP or attempt.port not in service.guest_ports:
            return Protocol.OPAQUE
        has_tls = attempt.port == 443 if attempt.port in WEB_PORTS else service.protocol == ServiceProtocol.HTTPS
        return Protocol.TLS if has_tls else Protocol.HTTP

    def must_read_http(self, attempt: Attempt) -> bool:
        return attempt.service is None and super().must_read_http(attempt)

    def names_worth_resolving(self, attempt: Attempt) -> list[str]:
        if attempt.service:
            return []
        return [name for name in super().names_worth_resolving(attempt) if not is_service_host(name)]

    def _serves(self, rule: Destination, name: str, port: int) -> bool:
        if not is_service_host(name):
            return super()._serves(rule, name, port)
        service = self._services_by_host.get(name)
        return service is not None and service.is_named_by(rule)

    def _decide_service(self, host: str, is_on_host: bool) -> Verdict:
        service = self._services_by_host.get(host)
        ports = service.guest_ports if service else ()
        if rule := next((rule for rule in self._operator.deny if _denies(rule, host, ports)), None):
            return final_denial(f"operator:{rule}", "the server's operator has denied it")
        if rule := next((rule for rule in self._deny if _denies(rule, host, ports)), None):
            return final_denial(f"deny:{rule}", "the sandbox's network policy denies that name")
        entries = [rule for rule in self._allow if is_service_host(rule.name) and rule.has_name(host)]
        if service is None:
            return _NOT_GRANTED if entries else _NOT_ON_ALLOWLIST
        entry = next(filter(service.is_named_by, entries), None)
        if entry is None:
            return _NOT_ON_ALLOWLIST
        return operator_denial(self._operator, service, is_on_host) or Verdict(Action.PASS, f"allow:{entry}")


def _service_host_at(attempt: Attempt) -> str | None:
    """Return the service's name for which the attempt's address stands, even if that is no longer granted."""
    if attempt.service:
        return attempt.service.host
    names = filter(is_service_host, (attempt.name or "", *attempt.resolved_names))
    return next((name for name in names if virtual_address(name) == attempt.address), None)


def _denies(rule: Destination, host: str, ports: Collection[int]) -> bool:
    """All of a service's ports lead to the same place, so denying one of them denies the service."""
    return rule.has_name(host) and (rule.port is None or rule.port in ports)
