"""Remembers the addresses that the resolver has given one sandbox for each name."""

import time
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address

from hullbox.gateway.state import DNS_ANSWER_SECONDS, DnsAnswer, GatewayState, StateError

MAX_ANSWERS = 4096
_STORE_AGAIN_AFTER_SECONDS = 600


class DnsCache:
    """Maps an address back to the names that the sandbox looked up to get it. An entry permits nothing by itself.

    Answers are kept for a day whatever their TTL, since clients keep addresses too. A fork inherits its parent's.
    """

    def __init__(self, state: GatewayState, sandbox_id: str, parent_id: str) -> None:
        self._state = state
        self._sandbox_id = sandbox_id
        # Both keep their order from the least to the most recently asked for. The inner dicts are ordered sets.
        self._learned_at: dict[tuple[str, str], float] = {}
        self._names_by_address: dict[str, dict[str, None]] = {}
        own_answers = state.dns_answers(sandbox_id, MAX_ANSWERS)
        for answer in own_answers:
            self._add(*answer)
        # After a restart, the parent's answers must not displace what the sandbox has learned since.
        if parent_id and not own_answers:
            self._add_and_store(state.dns_answers(parent_id, MAX_ANSWERS))

    def names_of(self, address: IPv4Address) -> tuple[str, ...]:
        """Return the names of the address, with the most recently asked for first."""
        text = str(address)
        oldest = time.time() - DNS_ANSWER_SECONDS
        names = self._names_by_address.get(text, {})
        return tuple(name for name in reversed(names) if self._learned_at[name, text] > oldest)

    def learn(self, name: str, addresses: Iterable[IPv4Address]) -> None:
        now = time.time()
        to_store = []
        for address in map(str, addresses):
            learned_at = self._learned_at.get((name, address), 0)
            if abs(now - learned_at) > _STORE_AGAIN_AFTER_SECONDS:
                to_store.append((name, address, now))
            else:
                self._add(name, address, learned_at)
        self._add_and_store(to_store)

    def _add_and_store(self, answers: list[DnsAnswer]) -> None:
        for answer in answers:
            self._add(*answer)
        evicted = []
        while len(self._learned_at) > MAX_ANSWERS:
            evicted.append(self._evict_oldest())
        if answers:
            with suppress(StateError):  # Without the stored answers, a restarted gateway resolves the names again.
                self._state.update_dns_answers(self._sandbox_id, answers, evicted)

    def _add(self, name: str, address: str, learned_at: float) -> None:
        """Add the answer, or move it to the end of the order."""
        names = self._names_by_address.setdefault(address, {})
        names.pop(name, None)
        names[name] = None
        self._learned_at.pop((name, address), None)
        self._learned_at[name, address] = learned_at

    def _evict_oldest(self) -> tuple[str, str]:
        name, address = next(iter(self._learned_at))
        del self._learned_at[name, address]
        del self._names_by_address[address][name]
        if not self._names_by_address[address]:
            del self._names_by_address[address]
        return name, address
