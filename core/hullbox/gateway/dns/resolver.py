"""Answers one sandbox's DNS. Upstream is asked a new question, made from the canonical name and a type alone."""

import asyncio
import time
from collections.abc import Callable
from ipaddress import IPv4Address

import dns.asyncresolver
import dns.edns
import dns.exception
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.resolver
import dns.rrset
from dns.rdatatype import RdataType

from hullbox.domain.destinations import canonical_name
from hullbox.gateway.audit import Auditor
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.rules import Action, CompiledPolicy, Verdict
from hullbox.gateway.token_bucket import TokenBucket

MAX_QUERY_BYTES = 1500
MAX_WILDCARD_NAMES = 500
_WILDCARD_WINDOW_SECONDS = 3600
_MAX_ADDRESSES = 12
_SHORTEST_TTL, _LONGEST_TTL = 5, 300
_AT_ONCE = 32
# Forwarded only for a sandbox that may reach the whole internet anyway.
_OTHER_TYPES = (RdataType.SRV, RdataType.TXT, RdataType.MX)
# Clients ask for these beside the address, so recording them would only repeat it.
_COMPANIONS = (RdataType.AAAA, RdataType.HTTPS, RdataType.SVCB, RdataType.SRV)


class _DeniedError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Resolver:
    def __init__(
        self,
        upstream: dns.asyncresolver.Resolver,
        judge: Callable[[], CompiledPolicy],
        facts: DnsCache,
        auditor: Auditor,
    ) -> None:
        self._upstream = upstream
        self._judge = judge
        self._facts = facts
        self._auditor = auditor
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._wildcard_names: dict[str, float] = {}
        self.allowance = TokenBucket(200, 1000)

    async def answer(self, wire: bytes, max_bytes: int) -> bytes | None:
        """None for what is not a query."""
        try:
            query = dns.message.from_wire(wire)
            reply = dns.message.make_response(query, recursion_available=True, pad=0)
        except (dns.exception.DNSException, ValueError, NotImplementedError):
            return None
        if query.opcode() != dns.opcode.QUERY or len(query.question) != 1:
            reply.set_rcode(dns.rcode.FORMERR)
        else:
            await self._fill(reply, query.question[0])
        try:
            return reply.to_wire(max_size=max_bytes, prefer_truncation=True)
        except dns.exception.DNSException:
            return None

    async def refresh(self, name: str) -> None:
        """Learn the addresses of a name that the guest did not ask us for."""
        if self.allowance.take():
            try:
                await self._addresses(name, self._permit(name))
            except (_DeniedError, dns.exception.DNSException):
                return

    async def _fill(self, reply: dns.message.Message, question: dns.rrset.RRset) -> None:
        labels, kind = question.name.labels[:-1], question.rdtype
        text = b".".join(labels).decode("latin-1")
        name = canonical_name(text) if text.count(".") == len(labels) - 1 else None
        try:
            if name is None or question.rdclass != dns.rdataclass.IN:
                raise _DeniedError(Verdict(Action.DENY, "protocol", "it is not a valid host name", is_final=True))
            if kind == RdataType.A:
                verdict = self._permit(name)
                addresses, ttl = await self._addresses(name, verdict)
                if addresses:
                    reply.answer.append(
                        dns.rrset.from_text_list(question.name, ttl, "IN", kind, list(map(str, addresses)))
                    )
            elif (verdict := self._judge_record(name)).action == Action.DENY:
                raise _DeniedError(verdict)
            elif kind in _OTHER_TYPES and verdict.rule == "default":
                self._auditor.record("dns", "allow", name, None, {"rule": verdict.rule, "type": kind.name})
                if (found := (await self._ask(name, kind)).rrset) is not None:
                    reply.answer.append(dns.rrset.from_rdata_list(question.name, found.ttl, list(found)))
        except _DeniedError as denial:
            self._deny(reply, name or text, kind, denial.verdict)
        except dns.resolver.NXDOMAIN:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        except dns.exception.DNSException:
            reply.set_rcode(dns.rcode.SERVFAIL)

    def _judge_record(self, name: str) -> Verdict:
        """A service's record is named for it and its host. Either name may allow it, unless one is denied outright."""
        verdicts = [self._judge().lookup(candidate) for candidate in (name, _without_service(name))]
        barred = [verdict for verdict in verdicts if verdict.action == Action.DENY and verdict.rule != "default"]
        return (barred or [verdict for verdict in verdicts if verdict.action == Action.PASS] or verdicts)[0]

    def _permit(self, name: str) -> Verdict:
        if (verdict := self._judge().lookup(name)).action == Action.DENY:
            raise _DeniedError(verdict)
        # Each new name under a wildcard carries some bytes to whoever runs its DNS.
        if "*." in verdict.rule and name not in self._wildcard_names:
            now, seen = time.monotonic(), self._wildcard_names
            if len(seen) >= MAX_WILDCARD_NAMES and now - seen[oldest := next(iter(seen))] > _WILDCARD_WINDOW_SECONDS:
                del seen[oldest]
            if len(seen) >= MAX_WILDCARD_NAMES:
                reason = f"the sandbox has looked up {MAX_WILDCARD_NAMES} names under wildcards within an hour"
                raise _DeniedError(Verdict(Action.DENY, "limit", reason))
            seen[name] = now
        return verdict

    async def _addresses(self, name: str, verdict: Verdict) -> tuple[list[IPv4Address], int]:
        """An alias is followed here, so that the guest never learns its target and gains nothing by it."""
        details = {"rule": verdict.rule, "type": "A"}
        try:
            found = (await self._ask(name, RdataType.A)).rrset
        except dns.exception.DNSException as error:
            self._auditor.record("dns", "allow", name, None, details | {"reason": type(error).__name__})
            raise
        addresses = [IPv4Address(record.to_text()) for record in found or ()][:_MAX_ADDRESSES]
        bars = {address: self._judge().bar_address(address, None, is_on_this_host(address)) for address in addresses}
        usable = [address for address, bar in bars.items() if bar is None]
        if addresses and not usable and (bar := bars[addresses[0]]):
            raise _DeniedError(bar)
        self._facts.learn(name, usable)
        self._auditor.record("dns", "allow", name, None, details | {"address": " ".join(map(str, usable))})
        return usable, min(max(found.ttl if found else 0, _SHORTEST_TTL), _LONGEST_TTL)

    async def _ask(self, name: str, kind: RdataType) -> dns.resolver.Answer:
        async with self._turns:
            return await self._upstream.resolve(dns.name.from_text(name), kind, search=False, raise_on_no_answer=False)

    def _deny(self, reply: dns.message.Message, name: str, kind: RdataType, verdict: Verdict) -> None:
        if kind not in _COMPANIONS:
            needs = name if kind == RdataType.A and not verdict.is_final else None
            details = {"rule": verdict.rule, "reason": verdict.reason, "type": dns.rdatatype.to_text(kind)}
            self._auditor.record("dns", "deny", name, needs, details)
        if reply.edns >= 0:
            why = dns.edns.EDEOption(dns.edns.EDECode.BLOCKED, f"Hullbox refused this name: {verdict.reason}")
            reply.use_edns(0, options=[why])
        reply.set_rcode(dns.rcode.NXDOMAIN)


def _without_service(name: str) -> str:
    while name.startswith("_") and "." in name:
        name = name.partition(".")[2]
    return name
