"""Where the rules meet one sandbox's traffic: it asks for each decision, records it, and holds the sandbox's caps."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from ipaddress import IPv4Address

from hullbox.domain.egress import Grant, RateLimit, ResolvedCredential
from hullbox.domain.errors import HullboxError
from hullbox.gateway.audit import Auditor, Details
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.dns.resolver import Resolver
from hullbox.gateway.policy import http_requests
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.policy.rules import Action, Attempt, CompiledPolicy, OperatorRules, Verdict, entry_for
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.redaction import Headers, SecretRedactor
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState, OverLimitError, StateError
from hullbox.gateway.token_bucket import TokenBucket
from hullbox.rpc.cluster import ClusterClient

_MAX_NAMES_RESOLVED_AGAIN = 16


@dataclass(frozen=True)
class SharedServices:
    """What all sandboxes share."""

    operator: OperatorRules
    outside: UpstreamDialer
    leaves: LeafCertificateCache
    ledger: GatewayState
    bytes_per_second: int
    cluster: ClusterClient | None = None
    """Keeps count for rate limits, in place of the ledger."""


@dataclass(frozen=True)
class Approval:
    headers: Headers
    scrubber: SecretRedactor
    secrets: list[ResolvedCredential]


class PolicyEnforcer:
    def __init__(self, commons: SharedServices, sandbox_id: str, parent_id: str, grant: Grant) -> None:
        self.commons = commons
        self.judge = CompiledPolicy(commons.operator, grant)
        self.auditor = Auditor(commons.ledger, sandbox_id, grant)
        self._facts = DnsCache(commons.ledger, sandbox_id, parent_id)
        self.resolver = Resolver(commons.outside.resolver, lambda: self.judge, self._facts, self.auditor)
        self.bandwidth = TokenBucket(commons.bytes_per_second, commons.bytes_per_second / 4)
        self.requests = TokenBucket(1000, 1000)
        self.minting = TokenBucket(20, 100)
        self.http2_connections = 0
        self.http2_held_bytes = 0

    def adopt(self, grant: Grant) -> None:
        self.judge, self.auditor.grant = CompiledPolicy(self.commons.operator, grant), grant

    def attempt(self, address: IPv4Address, port: int) -> Attempt:
        return Attempt(address, port, is_on_this_host(address), self._facts.names_of(address))

    async def attribute(self, attempt: Attempt, name: str | None) -> Attempt:
        attempt = replace(attempt, name=name)
        for candidate in self.judge.names_worth_resolving(attempt)[:_MAX_NAMES_RESOLVED_AGAIN]:
            await self.resolver.refresh(candidate)
            attempt = replace(attempt, resolved=self._facts.names_of(attempt.address))
        return attempt

    def record(self, attempt: Attempt, verdict: Verdict, request: Request | None = None) -> None:
        action, needs = "deny" if verdict.action == Action.DENY else "allow", entry_for(attempt)
        host, details = attempt.name or next(iter(attempt.resolved), None), _details(attempt, verdict, request)
        kind = "request" if request else "connection"
        self.auditor.record(kind, action, host, None if verdict.is_final else needs, details)

    def record_refusal(self, attempt: Attempt, refusal: RefusalError, request: Request | None = None) -> None:
        self.record(attempt, Verdict(Action.DENY, refusal.rule, str(refusal), is_final=True), request)

    def record_failure(self, attempt: Attempt, refusal: RefusalError) -> None:
        """It was allowed, and the server could not be reached or trusted."""
        action = Action.DENY if refusal.rule == "certificate" else Action.PASS
        self.record(attempt, Verdict(action, refusal.rule, str(refusal)))

    def check(self, attempt: Attempt, request: Request) -> Verdict:
        """Under the policy of this moment. A refusal is recorded, and raised for the guest to be told."""
        try:
            http_requests.check_syntax(request)
            if (named := http_requests.host_of(request, attempt.port)) != attempt.name:
                attempt, opened_for = replace(attempt, name=named), attempt.name or attempt.address
                raise RefusalError(421, f"the request names {named or 'an address'}, on a connection to {opened_for}")
        except RefusalError as refusal:
            self.record_refusal(attempt, refusal, request)
            raise
        if (verdict := self.judge.connection(attempt)).action == Action.DENY:
            self.record(attempt, verdict, request)
            raise RefusalError(403, verdict.reason, verdict.rule)
        return verdict

    async def charge(self, attempt: Attempt, request: Request) -> None:
        """In a cluster, spend one request of each rate limit that `screen` is about to meet."""
        if self.commons.cluster is None or self.judge.connection(attempt).action != Action.INSPECT:
            return
        name = attempt.name or ""
        try:
            chosen = http_requests.choose(request, name, attempt.port, self.judge.injections(name, attempt.port))
            limits = _limits(secret for injection in chosen for secret in injection.secrets)
            try:
                if limits and (retry_seconds := await self.commons.cluster.charge(limits)):
                    raise _over_limit(retry_seconds)
            except HullboxError:
                raise RefusalError(503, "a credential's rate limit cannot be checked now", "rate-limit") from None
        except RefusalError as refusal:
            self.record_refusal(attempt, refusal, request)
            raise

    def screen(self, attempt: Attempt, request: Request) -> Approval:
        """`check`, and then give the request its credentials and record it."""
        verdict = self.check(attempt, request)
        try:
            return self._approve(attempt, request, verdict)
        except RefusalError as refusal:
            self.record_refusal(attempt, refusal, request)
            raise

    def _approve(self, attempt: Attempt, request: Request, verdict: Verdict) -> Approval:
        name = attempt.name or ""
        bound = self.judge.injections(name, attempt.port) if verdict.action == Action.INSPECT else []
        chosen = http_requests.choose(request, name, attempt.port, bound)
        secrets = {secret.id: secret for injection in chosen for secret in injection.secrets}
        if not secrets:
            self.record(attempt, verdict, request)
        else:
            try:
                charged = {} if self.commons.cluster else _limits(secrets.values())
                details = _details(attempt, verdict, request)
                self.auditor.inject(name, entry_for(attempt), list(secrets.values()), details, charged)
            except OverLimitError as limit:
                raise _over_limit(limit.retry_seconds) from None
            except StateError:
                raise RefusalError(503, "the use of a credential could not be recorded", "audit") from None
        # Also those that this request does not carry, since the server may have stored an echo.
        hidden = [secret.value for injection in bound for secret in injection.secrets]
        hidden += [injection.value[6:] for injection in bound if injection.secrets and injection.value[:6] == "Basic "]
        return Approval(http_requests.outgoing(request, bound, chosen), SecretRedactor(hidden), list(secrets.values()))


def _limits(secrets: Iterable[ResolvedCredential]) -> dict[str, RateLimit]:
    return {owner: limit for secret in secrets for owner, limit in secret.limits.items()}


def _over_limit(retry_seconds: int) -> RefusalError:
    return RefusalError(
        429, "a credential for it has reached its rate limit", "rate-limit", retry_seconds=retry_seconds
    )


def _details(attempt: Attempt, verdict: Verdict, request: Request | None) -> Details:
    asked = {"method": request.method.decode("latin-1"), "path": request.path} if request else {}
    place: Details = {"address": str(attempt.address), "port": attempt.port}
    return {**place, "rule": verdict.rule, "reason": verdict.reason, **asked}
