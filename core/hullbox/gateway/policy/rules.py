"""Decides whether a lookup or a connection is allowed. Nothing here does I/O.

The first of these that matches decides:

1. The operator's deny list.
2. The host, Hullbox's own domain, and private ranges.
3. The sandbox's denied names.
4. The sandbox's allowlist.
5. The sandbox's denied addresses.
6. The sandbox's default, which is whether it has the internet.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

from hullbox.config.own_listeners import OwnListeners
from hullbox.domain.network.destinations import WEB_PORTS, Destination, parse_destination
from hullbox.domain.network.egress import Grant, Injection
from hullbox.domain.network.host_service import ServiceTarget, is_service_host
from hullbox.gateway.policy.addresses import special_kind
from hullbox.guest.protocol import HOST_ADDRESS, PREFIX_LENGTH

_SANDBOX_NETWORK = IPv4Network(f"{HOST_ADDRESS}/{PREFIX_LENGTH}", strict=False)
_EVERY_ADDRESS = IPv4Network("0.0.0.0/0")
_DNS_OVER_TLS_PORT = 853
_DNS_OVER_HTTPS = """
    dns.google dns.google.com cloudflare-dns.com *.cloudflare-dns.com one.one.one.one dns.quad9.net dns9.quad9.net
    dns10.quad9.net dns11.quad9.net doh.opendns.com dns.nextdns.io *.dns.nextdns.io dns.adguard.com dns.adguard-dns.com
    doh.cleanbrowsing.org dns.mullvad.net doh.pub dns.alidns.com use-application-dns.net
"""


def _parsed(texts: Iterable[str]) -> tuple[Destination, ...]:
    return tuple(map(parse_destination, texts))


_DNS_OVER_HTTPS_HOSTS = _parsed(_DNS_OVER_HTTPS.split())


class Action(Enum):
    """Says what the gateway does with a lookup or a connection."""

    DENY = auto()
    PASS = auto()
    """Its bytes go through untouched."""
    INSPECT = auto()
    """Each request in it is checked, and TLS is terminated for that."""


class Protocol(Enum):
    """Says what the gateway expects a connection to carry."""

    HTTP = auto()
    TLS = auto()
    OPAQUE = auto()
    """The gateway does not read it."""


@dataclass(frozen=True)
class Verdict:
    """Holds a decision, and the rule that made it."""

    action: Action
    rule: str
    reason: str = ""
    """This explains a denial to whoever runs code in the guest."""
    is_final: bool = False
    """No entry in the sandbox's allowlist could change this denial."""


@dataclass(frozen=True)
class Attempt:
    """Describes a connection that a guest is trying to make."""

    address: IPv4Address
    port: int
    is_on_host: bool
    resolved_names: Collection[str] = ()
    """Our resolver gave this sandbox the address for these names."""
    name: str | None = None
    """The guest claims, in SNI or a Host header, to be talking to this name."""
    service: ServiceTarget | None = None
    """The address stood for this service when the connection came. `is_on_host` is then about the service's address."""


class OperatorRules:
    """Holds the rules that apply to every sandbox. `own_names` and `own_port` are those of Hullbox itself."""

    def __init__(
        self,
        deny: Iterable[str] = (),
        allow_private: Iterable[str] = (),
        passthrough: Iterable[str] = (),
        own_names: Iterable[str] = (),
        own_port: int = 0,
        own_listeners: OwnListeners | None = None,
    ) -> None:
        self.deny = _parsed(deny)
        self.allow_private = _parsed(allow_private)
        self.passthrough = _parsed(passthrough)
        self.own_names = _parsed(own_names)
        self.own_port = own_port
        self.own_listeners = own_listeners or OwnListeners()


_NOT_ON_ALLOWLIST = Verdict(Action.DENY, "default", "it is not on the sandbox's allowlist")
_ENCRYPTED_DNS = Verdict(Action.DENY, "encrypted-dns", "other DNS servers need a rule of their own")


class CompiledPolicy:
    """Makes the decisions for one version of one sandbox's grant. A new grant gets a new object."""

    def __init__(self, operator: OperatorRules, grant: Grant) -> None:
        self.grant = grant
        self._operator = operator
        self._allow = _parsed(grant.policy.allow)
        self._deny = _parsed(grant.policy.deny)
        self._passthrough = operator.passthrough + _parsed(grant.policy.passthrough)
        self._allows_by_default = grant.policy.internet and not _covers_every_address(self._deny)
        self._operator_denies_all = _covers_every_address(operator.deny)
        header_rules = [(parse_destination(host), injections) for host, injections in grant.rules.items()]
        self._header_rules = sorted(header_rules, key=lambda rule: _narrowest_first(rule[0]))
        self._credentials = [
            (_parsed(injection.secrets[0].bindings[-1].hosts), injection) for injection in grant.credentials
        ]
        self._denies_names = any(rule.name for rule in operator.deny + self._deny)

    def decide_lookup(self, name: str) -> Verdict:
        if self._operator_denies_all:
            return final_denial("operator:0.0.0.0/0", "the server's operator has closed the network")
        if denial := self._name_denial(name, None):
            return denial
        # The resolver limits what only an allowlist or a wildcard permits, so the least limited rule is the one named.
        if self._allows_by_default:
            return Verdict(Action.PASS, "default")
        rules = [rule for rule in self._allow if rule.has_name(name)]
        if rules:
            exact_if_any = min(rules, key=lambda rule: str(rule).startswith("*."))
            return Verdict(Action.PASS, f"allow:{exact_if_any}")
        return _NOT_ON_ALLOWLIST

    def decide_connection(self, attempt: Attempt) -> Verdict:
        if denial := self.address_denial(attempt.address, attempt.port, attempt.is_on_host):
            return denial
        # A connection that claims no name is denied only if every name of its address is.
        names = [attempt.name] if attempt.name else attempt.resolved_names
        denials = [self._name_denial(name, attempt.port) for name in names]
        if denials and all(denials) and denials[0]:
            return denials[0]
        if attempt.name is None:
            return self._decide_without_name(attempt)
        return self._decide_with_name(attempt, attempt.name)

    def address_denial(self, address: IPv4Address, port: int | None, is_on_host: bool) -> Verdict | None:
        """Return a denial if no sandbox's policy can allow the address. With no port, that must hold at every port."""
        if rule := _first_with_address(self._operator.deny, address, port):
            return final_denial(f"operator:{rule}", "the server's operator has denied it")
        if address in _SANDBOX_NETWORK or (is_on_host and port == self._operator.own_port):
            return final_denial("host", "it is the Hullbox server itself")
        kind = "the host's own" if is_on_host else special_kind(address)
        if kind and not any(rule.has_address(address, port or rule.port) for rule in self._operator.allow_private):
            reason = f"it is at {kind} address, which only the operator can open"
            return final_denial("host" if is_on_host else "private", reason)
        return None

    def operator_name_denial(self, name: str, port: int | None) -> Verdict | None:
        """Return a denial if no sandbox's policy can allow the name."""
        if rule := _first_with_name(self._operator.deny, name, port):
            return final_denial(f"operator:{rule}", "the server's operator has denied it")
        if _first_with_name(self._operator.own_names, name, port):
            return final_denial("own-domain", "it is the Hullbox server itself, or another sandbox")
        return None

    def protocol_of(self, attempt: Attempt) -> Protocol:
        """Choose by the port and the rules. Waiting for the first bytes would hang a server that speaks first."""
        if attempt.port == 80:
            return Protocol.HTTP
        if attempt.port == 443 or self._address_has_injections(attempt):
            return Protocol.TLS
        return Protocol.OPAQUE

    def must_read_http(self, attempt: Attempt) -> bool:
        """Say whether a connection that may pass must still be parsed, as a later request could name another host."""
        return attempt.port == 80 and (self._denies_names or self._address_has_injections(attempt))

    def names_worth_resolving(self, attempt: Attempt) -> list[str]:
        """Return the names that could change the verdict, if they turned out to have the attempt's address.

        A client may hold an address that is older than our DNS cache. Only an allowed name is safe to resolve for it.
        """
        candidates = []
        if attempt.name:
            has_rule = self._allow_rule_for(attempt.name, attempt.port) or self.injections(attempt.name, attempt.port)
            if has_rule and attempt.name not in attempt.resolved_names:
                candidates = [attempt.name]
        elif self.protocol_of(attempt) == Protocol.OPAQUE:
            verdict = self.decide_connection(attempt)
            if verdict.action == Action.DENY and not verdict.is_final:
                candidates = [rule.name for rule in self._allow if rule.name and rule.port == attempt.port]
        return [name for name in candidates if "*" not in name and self.decide_lookup(name).action == Action.PASS]

    def injections(self, name: str, port: int) -> list[Injection]:
        """Return all that are bound to the host: those of its narrowest header rule, and then its credentials."""
        from_rule = next((injections for host, injections in self._header_rules if self._serves(host, name, port)), ())
        from_credentials = (
            injection for hosts, injection in self._credentials if any(self._serves(host, name, port) for host in hosts)
        )
        return [*from_rule, *from_credentials]

    def _serves(self, rule: Destination, name: str, port: int) -> bool:
        return rule.serves(name, port)

    def _decide_without_name(self, attempt: Attempt) -> Verdict:
        by_address = self._decide_by_address(attempt)
        # A protocol such as SSH names no host, so the names that the guest looked up stand in for one.
        if by_address.action == Action.DENY and self.protocol_of(attempt) == Protocol.OPAQUE:
            for name in attempt.resolved_names:
                rule = self._allow_rule_for(name, attempt.port)
                if rule and not self._name_denial(name, attempt.port):
                    return Verdict(Action.PASS, f"allow:{rule}")
        return by_address

    def _decide_with_name(self, attempt: Attempt, name: str) -> Verdict:
        by_address = self._decide_by_address(attempt)
        allow_rule = self._allow_rule_for(name, attempt.port)
        has_injections = bool(self.injections(name, attempt.port))
        if allow_rule is None and (by_address.action == Action.DENY or not has_injections):
            return by_address
        # A name counts only at an address that our resolver gave for it.
        if name not in attempt.resolved_names:
            if by_address.action == Action.PASS and not has_injections:
                return by_address
            return final_denial("attribution", f"{attempt.address} is not an address of that name")
        is_passthrough = attempt.port != 80 and _first_with_name(self._passthrough, name, attempt.port) is not None
        action = Action.PASS if is_passthrough else Action.INSPECT
        return Verdict(action, f"allow:{allow_rule}" if allow_rule else by_address.rule)

    def _decide_by_address(self, attempt: Attempt) -> Verdict:
        if rule := _first_with_address(self._allow, attempt.address, attempt.port):
            return Verdict(Action.PASS, f"allow:{rule}")
        if not self._allows_by_default:
            return _NOT_ON_ALLOWLIST
        if rule := _first_with_address(self._deny, attempt.address, attempt.port):
            return Verdict(Action.DENY, f"deny:{rule}", "the sandbox's network policy denies its address")
        if attempt.port == _DNS_OVER_TLS_PORT:
            return _ENCRYPTED_DNS
        return Verdict(Action.PASS, "default")

    def _name_denial(self, name: str, port: int | None) -> Verdict | None:
        if denial := self.operator_name_denial(name, port):
            return denial
        if rule := _first_with_name(self._deny, name, port):
            return final_denial(f"deny:{rule}", "the sandbox's network policy denies that name")
        is_dns_server = _first_with_name(_DNS_OVER_HTTPS_HOSTS, name, port)
        if is_dns_server and not any(rule.name != "*" and rule.has_name(name) for rule in self._allow):
            return _ENCRYPTED_DNS
        return None

    def _allow_rule_for(self, name: str, port: int) -> Destination | None:
        return next((rule for rule in self._allow if rule.serves(name, port)), None)

    def _address_has_injections(self, attempt: Attempt) -> bool:
        return any(self.injections(name, attempt.port) for name in attempt.resolved_names)


def allowlist_entry_for(attempt: Attempt) -> str:
    """Return the narrowest entry of an allowlist that would let the attempt through."""
    name = attempt.name or next(iter(attempt.resolved_names), None)
    if name and is_service_host(name):
        return name
    if attempt.port in WEB_PORTS:
        return attempt.name or f"{attempt.address}:{attempt.port}"
    return f"{name or attempt.address}:{attempt.port}"


def final_denial(rule: str, reason: str) -> Verdict:
    return Verdict(Action.DENY, rule, reason, is_final=True)


def _first_with_name(rules: Iterable[Destination], name: str, port: int | None) -> Destination | None:
    return next((rule for rule in rules if rule.has_name(name) and rule.port in (None, port)), None)


def _first_with_address(rules: Iterable[Destination], address: IPv4Address, port: int | None) -> Destination | None:
    return next((rule for rule in rules if rule.has_address(address, port)), None)


def _covers_every_address(rules: Iterable[Destination]) -> bool:
    networks = (rule.network for rule in rules if isinstance(rule.network, IPv4Network) and rule.port is None)
    return _EVERY_ADDRESS in collapse_addresses(networks)


def _narrowest_first(host: Destination) -> tuple[bool, int, bool]:
    """Return a sort key by which an exact name comes first, and then the longest wildcard."""
    name = host.name or ""
    return name.startswith("*"), -len(name), host.port is None
