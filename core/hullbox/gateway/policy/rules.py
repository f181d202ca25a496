"""Whether a lookup or a connection is allowed. Free of I/O.

The first match decides: the operator's deny list; the host, our own domain and private ranges; the sandbox's
denied names; its allowlist; its denied addresses; and then its default.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

from hullbox.domain.destinations import WEB_PORTS, Destination, parse_destination
from hullbox.domain.egress import Grant, Injection
from hullbox.gateway.policy.addresses import special_kind
from hullbox.guest.protocol import HOST_ADDRESS, PREFIX_LENGTH

_OWN_LINK = IPv4Network(f"{HOST_ADDRESS}/{PREFIX_LENGTH}", strict=False)
_EVERYWHERE = IPv4Network("0.0.0.0/0")
_DNS_OVER_TLS_PORT = 853
_DNS_OVER_HTTPS = """
    dns.google dns.google.com cloudflare-dns.com *.cloudflare-dns.com one.one.one.one dns.quad9.net dns9.quad9.net
    dns10.quad9.net dns11.quad9.net doh.opendns.com dns.nextdns.io *.dns.nextdns.io dns.adguard.com dns.adguard-dns.com
    doh.cleanbrowsing.org dns.mullvad.net doh.pub dns.alidns.com use-application-dns.net
"""


def _parsed(texts: Iterable[str]) -> tuple[Destination, ...]:
    return tuple(map(parse_destination, texts))


_RESOLVERS = _parsed(_DNS_OVER_HTTPS.split())


class Action(Enum):
    DENY = auto()
    PASS = auto()
    """Its bytes go through untouched."""
    INSPECT = auto()
    """Each request in it is checked, and TLS is terminated for that."""


class Protocol(Enum):
    HTTP = auto()
    TLS = auto()
    OPAQUE = auto()


@dataclass(frozen=True)
class Verdict:
    action: Action
    rule: str
    reason: str = ""
    """For a denial, in words for whoever runs code in the guest."""
    is_final: bool = False
    """No allowlist could change it."""


@dataclass(frozen=True)
class Attempt:
    address: IPv4Address
    port: int
    is_on_host: bool
    resolved: Collection[str] = ()
    """The names for which our resolver gave this sandbox the address."""
    name: str | None = None
    """What the guest says that it is talking to, in SNI or Host."""


class OperatorRules:
    def __init__(
        self,
        deny: Iterable[str] = (),
        allow_private: Iterable[str] = (),
        passthrough: Iterable[str] = (),
        own_names: Iterable[str] = (),
        own_port: int = 0,
    ) -> None:
        self.deny, self.allow_private = _parsed(deny), _parsed(allow_private)
        self.passthrough, self.own_names = _parsed(passthrough), _parsed(own_names)
        self.own_port = own_port


def _final(rule: str, reason: str) -> Verdict:
    return Verdict(Action.DENY, rule, reason, is_final=True)


def _closes_everything(rules: Iterable[Destination]) -> bool:
    networks = (rule.network for rule in rules if isinstance(rule.network, IPv4Network) and rule.port is None)
    return _EVERYWHERE in collapse_addresses(networks)


def _breadth(host: Destination) -> tuple[bool, int, bool]:
    """An exact name comes first, and then the longest wildcard."""
    name = host.name or ""
    return name.startswith("*"), -len(name), host.port is None


class CompiledPolicy:
    """One version of one sandbox's policy."""

    def __init__(self, operator: OperatorRules, grant: Grant) -> None:
        self.grant = grant
        self._operator = operator
        self._allow, self._deny = _parsed(grant.policy.allow), _parsed(grant.policy.deny)
        self._passthrough = operator.passthrough + _parsed(grant.policy.passthrough)
        self._is_open = grant.policy.internet and not _closes_everything(self._deny)
        self._is_shut = _closes_everything(operator.deny)
        ruled = [(parse_destination(host), injections) for host, injections in grant.rules.items()]
        self._header_rules = sorted(ruled, key=lambda rule: _breadth(rule[0]))
        self._credentials = [
            (_parsed(injection.secrets[0].bindings[-1].hosts), injection) for injection in grant.credentials
        ]
        self._denies_names = any(rule.name for rule in operator.deny + self._deny)

    def lookup(self, name: str) -> Verdict:
        if self._is_shut:
            return _final("operator:0.0.0.0/0", "the server's operator has closed the network")
        if barred := self._bar_name(name, None):
            return barred
        # The resolver holds back what only an allowlist or a wildcard permits, so the freest reason is the one given.
        if self._is_open:
            return Verdict(Action.PASS, "default")
        if rules := [rule for rule in self._allow if rule.has_name(name)]:
            return Verdict(Action.PASS, f"allow:{min(rules, key=lambda rule: str(rule).startswith('*.'))}")
        return _unlisted()

    def bar_address(self, address: IPv4Address, port: int | None, is_on_host: bool) -> Verdict | None:
        """What no policy of a sandbox can open. With no port, it is barred only if it is at every port."""
        if rule := next((rule for rule in self._operator.deny if rule.has_address(address, port)), None):
            return _final(f"operator:{rule}", "the server's operator has denied it")
        if address in _OWN_LINK or (is_on_host and port == self._operator.own_port):
            return _final("host", "it is the Hullbox server itself")
        kind = "the host's own" if is_on_host else special_kind(address)
        if kind and not any(rule.has_address(address, port or rule.port) for rule in self._operator.allow_private):
            return _final(
                "host" if is_on_host else "private", f"it is at {kind} address, which only the operator can open"
            )
        return None

    def protocol(self, attempt: Attempt) -> Protocol:
        """By the port and the rules. Guessing from the first bytes would hang a server that speaks first."""
        if attempt.port == 80:
            return Protocol.HTTP
        is_bound = any(self.injections(name, attempt.port) for name in attempt.resolved)
        return Protocol.TLS if attempt.port == 443 or is_bound else Protocol.OPAQUE

    def connection(self, attempt: Attempt) -> Verdict:
        name, port = attempt.name, attempt.port
        if barred := self.bar_address(attempt.address, port, attempt.is_on_host):
            return barred
        bars = [self._bar_name(candidate, port) for candidate in ([name] if name else attempt.resolved)]
        if bars and all(bars) and bars[0]:
            return bars[0]
        by_address = self._by_address(attempt)
        if name is None:
            if by_address.action == Action.DENY and self.protocol(attempt) == Protocol.OPAQUE:
                for candidate in attempt.resolved:
                    if (rule := self._by_name(candidate, port)) and not self._bar_name(candidate, port):
                        return Verdict(Action.PASS, f"allow:{rule}")
            return by_address
        by_name, is_bound = self._by_name(name, port), bool(self.injections(name, port))
        if by_name is None and (by_address.action == Action.DENY or not is_bound):
            return by_address
        if name not in attempt.resolved:
            if by_address.action == Action.PASS and not is_bound:
                return by_address
            return _final("attribution", f"{attempt.address} is not an address of that name")
        passes = port != 80 and any(rule.has_name(name) and rule.port in (None, port) for rule in self._passthrough)
        return Verdict(Action.PASS if passes else Action.INSPECT, f"allow:{by_name}" if by_name else by_address.rule)

    def must_read_http(self, attempt: Attempt) -> bool:
        """For a connection that may pass: whether a later request in it could name a host that has a rule."""
        is_bound = any(self.injections(name, attempt.port) for name in attempt.resolved)
        return attempt.port == 80 and (self._denies_names or is_bound)

    def names_worth_resolving(self, attempt: Attempt) -> list[str]:
        """A client may hold an address from before our records. Resolving again is safe only for an allowed name."""
        if name := attempt.name:
            matters = self._by_name(name, attempt.port) or self.injections(name, attempt.port)
            candidates = [name] if matters and name not in attempt.resolved else []
        elif self.protocol(attempt) == Protocol.OPAQUE and (verdict := self.connection(attempt)).action == Action.DENY:
            rules = () if verdict.is_final else self._allow
            candidates = [rule.name for rule in rules if rule.name and rule.port == attempt.port]
        else:
            candidates = []
        return [name for name in candidates if "*" not in name and self.lookup(name).action == Action.PASS]

    def injections(self, name: str, port: int) -> list[Injection]:
        """All that are bound to the host, the nearest first. `screening` sees which of them fit a request."""
        ruled = next((found for host, found in self._header_rules if host.serves(name, port)), ())
        return [*ruled, *(found for hosts, found in self._credentials if any(h.serves(name, port) for h in hosts))]

    def _bar_name(self, name: str, port: int | None) -> Verdict | None:
        def first(rules: Iterable[Destination]) -> Destination | None:
            return next((rule for rule in rules if rule.has_name(name) and rule.port in (None, port)), None)

        if rule := first(self._operator.deny):
            return _final(f"operator:{rule}", "the server's operator has denied it")
        if first(self._operator.own_names):
            return _final("own-domain", "it is the Hullbox server itself, or another sandbox")
        if rule := first(self._deny):
            return _final(f"deny:{rule}", "the sandbox's network policy denies that name")
        if first(_RESOLVERS) and not any(rule.name != "*" and rule.has_name(name) for rule in self._allow):
            return Verdict(Action.DENY, "encrypted-dns", "other DNS servers need a rule of their own")
        return None

    def _by_name(self, name: str, port: int) -> Destination | None:
        return next((rule for rule in self._allow if rule.serves(name, port)), None)

    def _by_address(self, attempt: Attempt) -> Verdict:
        address, port = attempt.address, attempt.port
        if rule := next((rule for rule in self._allow if rule.has_address(address, port)), None):
            return Verdict(Action.PASS, f"allow:{rule}")
        if not self._is_open:
            return _unlisted()
        if rule := next((rule for rule in self._deny if rule.has_address(address, port)), None):
            return Verdict(Action.DENY, f"deny:{rule}", "the sandbox's network policy denies its address")
        if port == _DNS_OVER_TLS_PORT:
            return Verdict(Action.DENY, "encrypted-dns", "other DNS servers need a rule of their own")
        return Verdict(Action.PASS, "default")


def _unlisted() -> Verdict:
    return Verdict(Action.DENY, "default", "it is not on the sandbox's allowlist")


def entry_for(attempt: Attempt) -> str:
    """The narrowest entry of an allowlist that would let the attempt through."""
    name = attempt.name or (None if attempt.port in WEB_PORTS else next(iter(attempt.resolved), None))
    return name if name and attempt.port in WEB_PORTS else f"{name or attempt.address}:{attempt.port}"
