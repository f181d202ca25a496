"""Answers one sandbox's DNS queries under its policy."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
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

from hullbox.domain.network.destinations import canonical_name
from hullbox.domain.network.host_service import is_service_host, virtual_address
from hullbox.gateway.audit import Auditor
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.rules import Action, CompiledPolicy, Verdict
from hullbox.gateway.token_bucket import TokenBucket

MAX_QUERY_BYTES = 1500
MAX_WILDCARD_NAMES = 500
_WILDCARD_WINDOW_SECONDS = 3600
_MAX_ADDRESSES = 12
_MIN_TTL_SECONDS = 5
_MAX_TTL_SECONDS = 300
_MAX_UPSTREAM_QUERIES = 32
# These are resolved only for a sandbox that may reach the whole internet anyway.
_OPEN_INTERNET_TYPES = (RdataType.SRV, RdataType.TXT, RdataType.MX)
# Clients ask for these along with the address, so recording their denial would only repeat that of the address.
_UNRECORDED_TYPES = (RdataType.AAAA, RdataType.HTTPS, RdataType.SVCB, RdataType.SRV)


class _DeniedError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Resolver:
    """Resolves names for one sandbox. The upstream server sees only a canonical name and a record type."""

    def __init__(
        self,
        upstream: dns.asyncresolver.Resolver,
        current_policy: Callable[[], CompiledPolicy],
        cache: DnsCache,
        auditor: Auditor,
    ) -> None:
        self._upstream = upstream
        self._current_policy = current_policy
        self._cache = cache
        self._auditor = auditor
        self._upstream_slots = asyncio.Semaphore(_MAX_UPSTREAM_QUERIES)
        self._wildcard_names_seen_at: dict[str, float] = {}
        self.query_rate = TokenBucket(200, burst=1000)

    async def answer(self, message: bytes, max_bytes: int) -> bytes | None:
        """Return the reply to a DNS message, or None if the message is not a query."""
        try:
            query = dns.message.from_wire(message)
            reply = dns.message.make_response(query, recursion_available=True, pad=0)
        except (dns.exception.DNSException, ValueError, NotImplementedError):
            self.record_unanswered("protocol", "it is not a DNS query")
            return None
        if query.opcode() != dns.opcode.QUERY or len(query.question) != 1:
            self.record_unanswered("protocol", "it is not a query with one question")
            reply.set_rcode(dns.rcode.FORMERR)
        else:
            await self._fill_reply(reply, query.question[0])
        try:
            return reply.to_wire(max_size=max_bytes, prefer_truncation=True)
        except dns.exception.DNSException:
            return None

    def record_unanswered(self, rule: str, reason: str) -> None:
        """Record a message that was turned away before any name was read from it."""
        self._auditor.record("dns", "deny", None, None, {"rule": rule, "reason": reason})

    async def refresh(self, name: str) -> None:
        """Learn the addresses of a name that the guest uses without having looked it up."""
        if self.query_rate.take():
            with suppress(_DeniedError, dns.exception.DNSException):
                await self._resolve_addresses(name)

    async def _fill_reply(self, reply: dns.message.Message, question: dns.rrset.RRset) -> None:
        record_type = question.rdtype
        labels = question.name.labels[:-1]
        text = b".".join(labels).decode("latin-1")
        # A label may hold a dot, which would make the text name another host.
        name = canonical_name(text) if text.count(".") == len(labels) - 1 else None
        try:
            if name is None or question.rdclass != dns.rdataclass.IN:
                raise _DeniedError(Verdict(Action.DENY, "protocol", "it is not a valid host name", is_final=True))
            if record_type == RdataType.A:
                addresses, ttl = await self._resolve_addresses(name)
                if addresses:
                    texts = [str(address) for address in addresses]
                    reply.answer.append(dns.rrset.from_text_list(question.name, ttl, "IN", record_type, texts))
            else:
                records = await self._resolve_other_type(name, record_type)
                if records is not None:
                    reply.answer.append(dns.rrset.from_rdata_list(question.name, records.ttl, list(records)))
        except _DeniedError as denial:
            self._deny(reply, name or text, record_type, denial.verdict)
        except dns.resolver.NXDOMAIN:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        except dns.exception.DNSException:
            reply.set_rcode(dns.rcode.SERVFAIL)

    async def _resolve_addresses(self, name: str) -> tuple[list[IPv4Address], int]:
        """Return the addresses that the sandbox may use, and their TTL.

        An alias is followed here, so the guest never learns its target and gains no right to that name.
        """
        verdict = self._current_policy().decide_lookup(name)
        if verdict.action == Action.DENY:
            raise _DeniedError(verdict)
        details = {"rule": verdict.rule, "type": "A"}
        if is_service_host(name):
            address = virtual_address(name)
            self._cache.learn(name, [address])
            self._auditor.record("dns", "allow", name, None, details | {"address": str(address)})
            return [address], _MIN_TTL_SECONDS
        if "*." in verdict.rule:
            self._count_wildcard_name(name)
        try:
            records = await self._ask_upstream(name, RdataType.A)
        except (dns.exception.DNSException, asyncio.CancelledError) as error:
            self._auditor.record("dns", "allow", name, None, details | {"reason": type(error).__name__})
            raise
        addresses = [IPv4Address(record.to_text()) for record in records or ()][:_MAX_ADDRESSES]
        policy = self._current_policy()
        denials = {address: policy.address_denial(address, None, is_on_this_host(address)) for address in addresses}
        usable = [address for address, denial in denials.items() if denial is None]
        first_denial = denials[addresses[0]] if addresses else None
        if first_denial and not usable:
            raise _DeniedError(first_denial)
        self._cache.learn(name, usable)
        self._auditor.record("dns", "allow", name, None, details | {"address": " ".join(map(str, usable))})
        ttl = records.ttl if records else 0
        return usable, min(max(ttl, _MIN_TTL_SECONDS), _MAX_TTL_SECONDS)

    def _count_wildcard_name(self, name: str) -> None:
        """Limit the distinct names under wildcards, since each carries some bytes to whoever runs that domain's DNS."""
        seen_at = self._wildcard_names_seen_at
        if name in seen_at:
            return
        now = time.monotonic()
        if len(seen_at) >= MAX_WILDCARD_NAMES:
            oldest = next(iter(seen_at))
            if now - seen_at[oldest] > _WILDCARD_WINDOW_SECONDS:
                del seen_at[oldest]
        if len(seen_at) >= MAX_WILDCARD_NAMES:
            reason = f"the sandbox has looked up {MAX_WILDCARD_NAMES} names under wildcards within an hour"
            raise _DeniedError(Verdict(Action.DENY, "limit", reason))
        seen_at[name] = now

    async def _resolve_other_type(self, name: str, record_type: RdataType) -> dns.rrset.RRset | None:
        """Return records other than addresses. For most allowed names the answer is empty, and nothing goes out."""
        verdict = self._decide_other_type(name)
        if verdict.action == Action.DENY:
            raise _DeniedError(verdict)
        if record_type not in _OPEN_INTERNET_TYPES or verdict.rule != "default" or is_service_host(name):
            return None
        self._auditor.record("dns", "allow", name, None, {"rule": verdict.rule, "type": record_type.name})
        return await self._ask_upstream(name, record_type)

    def _decide_other_type(self, name: str) -> Verdict:
        """Decide on a name such as `_http._tcp.host`. That name or the host may allow it, unless a rule denies one."""
        policy = self._current_policy()
        verdicts = [policy.decide_lookup(name), policy.decide_lookup(_without_service_labels(name))]
        denied_by_rule = [one for one in verdicts if one.action == Action.DENY and one.rule != "default"]
        allowed = [one for one in verdicts if one.action == Action.PASS]
        return (denied_by_rule or allowed or verdicts)[0]

    async def _ask_upstream(self, name: str, record_type: RdataType) -> dns.rrset.RRset | None:
        async with self._upstream_slots:
            question = dns.name.from_text(name)
            answer = await self._upstream.resolve(question, record_type, search=False, raise_on_no_answer=False)
        return answer.rrset

    def _deny(self, reply: dns.message.Message, name: str, record_type: RdataType, verdict: Verdict) -> None:
        if record_type not in _UNRECORDED_TYPES:
            allowlist_entry = name if record_type == RdataType.A and not verdict.is_final else None
            details = {"rule": verdict.rule, "reason": verdict.reason, "type": dns.rdatatype.to_text(record_type)}
            self._auditor.record("dns", "deny", name, allowlist_entry, details)
        if reply.edns >= 0:
            explanation = dns.edns.EDEOption(dns.edns.EDECode.BLOCKED, f"Hullbox refused this name: {verdict.reason}")
            reply.use_edns(0, options=[explanation])
        reply.set_rcode(dns.rcode.NXDOMAIN)


def _without_service_labels(name: str) -> str:
    while name.startswith("_") and "." in name:
        name = name.partition(".")[2]
    return name
