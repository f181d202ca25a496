"""Decides whether a webhook may reach a name or an address. Nothing here does I/O."""

from collections.abc import Iterable
from ipaddress import IPv4Address

from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.policy.rules import CompiledPolicy, OperatorRules


class WebhookPolicy:
    """Refuses what no sandbox could reach, apart from the addresses that the operator has opened for webhooks.

    Those win over the deny list, so that a server whose sandboxes have no network can still have a receiver.
    """

    def __init__(self, deny: Iterable[str], allow_private: Iterable[str], own_port: int) -> None:
        self._closed = OperatorRules(deny=deny, own_port=own_port)
        self._opened = OperatorRules(allow_private=allow_private, own_port=own_port)
        everything = Grant("", NetworkPolicy())
        self._closed_policy = CompiledPolicy(self._closed, everything)
        self._opened_policy = CompiledPolicy(self._opened, everything)

    def is_opened(self, address: IPv4Address, port: int) -> bool:
        """Say whether the operator has opened this address for webhooks."""
        return any(rule.has_address(address, port) for rule in self._opened.allow_private)

    def why_refused(self, host: str, address: IPv4Address, port: int, *, is_on_host: bool) -> str | None:
        """Return the reason why a host may not be reached at this address, or None if it may."""
        is_opened = self.is_opened(address, port)
        if not is_opened and any(rule.has_name(host) and rule.port in (None, port) for rule in self._closed.deny):
            return "the server's operator has denied it"
        policy = self._opened_policy if is_opened else self._closed_policy
        denial = policy.address_denial(address, port, is_on_host)
        if denial is None:
            return None
        return denial.reason if is_opened else f"{denial.reason} (see the setting webhook_allow_private)"
