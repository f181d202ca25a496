"""The addresses that our resolver has given one sandbox for each name. They are facts, and permit nothing."""

import time
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address

from hullbox.gateway.state import FACT_SECONDS, GatewayState, StateError

MAX_FACTS = 4096
_REWRITE_AFTER_SECONDS = 600


class DnsCache:
    """They are kept for a day whatever their TTL, since clients keep addresses too."""

    def __init__(self, ledger: GatewayState, sandbox_id: str, parent_id: str) -> None:
        self._ledger = ledger
        self._sandbox_id = sandbox_id
        self._learned_at: dict[tuple[str, str], float] = {}
        self._names: dict[str, dict[str, None]] = {}
        own = ledger.facts(sandbox_id, MAX_FACTS)
        for name, address, at in own:
            self._add(name, address, at)
        # After a restart, the parent's must not displace what the sandbox has learned since.
        if parent_id and not own:
            self._keep(ledger.facts(parent_id, MAX_FACTS))

    def names_of(self, address: IPv4Address) -> tuple[str, ...]:
        """The most recently asked for comes first."""
        text, oldest = str(address), time.time() - FACT_SECONDS
        return tuple(name for name in reversed(self._names.get(text, {})) if self._learned_at[name, text] > oldest)

    def learn(self, name: str, addresses: Iterable[IPv4Address]) -> None:
        now, fresh = time.time(), []
        for address in map(str, addresses):
            if now - (at := self._learned_at.get((name, address), 0)) > _REWRITE_AFTER_SECONDS:
                fresh.append((name, address, now))
            else:
                self._add(name, address, at)
        self._keep(fresh)

    def _keep(self, facts: list[tuple[str, str, float]]) -> None:
        for fact in facts:
            self._add(*fact)
        forgotten = []
        while len(self._learned_at) > MAX_FACTS:
            forgotten.append(key := next(iter(self._learned_at)))
            del self._learned_at[key], self._names[key[1]][key[0]]
            if not self._names[key[1]]:
                del self._names[key[1]]
        if facts:
            with suppress(StateError):  # Without them, a restarted gateway resolves again.
                self._ledger.change_facts(self._sandbox_id, facts, forgotten)

    def _add(self, name: str, address: str, at: float) -> None:
        names = self._names.setdefault(address, {})
        names.pop(name, None)
        self._learned_at.pop((name, address), None)
        names[name], self._learned_at[name, address] = None, at
