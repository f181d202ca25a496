"""Applies the rules to one sandbox's traffic, records each decision, and holds that sandbox's limits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from ipaddress import IPv4Address

from hullbox.domain.errors import HullboxError
from hullbox.domain.network.credential import RateLimit
from hullbox.domain.network.egress import Grant, Injection, ResolvedCredential
from hullbox.domain.network.host_service import ServiceTarget
from hullbox.gateway.audit import Auditor, Details
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.dns.resolver import Resolver
from hullbox.gateway.outcome import Outcome
from hullbox.gateway.policy import http_requests
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.policy.rules import Action, Attempt, OperatorRules, Verdict, allowlist_entry_for
from hullbox.gateway.policy.services import PolicyWithServices, operator_denial
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.redaction import SecretRedactor
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState, OverLimitError, StateError
from hullbox.gateway.token_bucket import TokenBucket
from hullbox.http_proxy.headers import Headers
from hullbox.rpc.cluster import ClusterClient

_MAX_NAMES_RESOLVED_AGAIN = 16


@dataclass(frozen=True)
class SharedServices:
    """Holds what all the sandboxes of one gateway process use."""

    operator: OperatorRules
    dialer: UpstreamDialer
    certificates: LeafCertificateCache
    state: GatewayState
    bytes_per_second: int
    """Each sandbox gets this bandwidth."""
    cluster: ClusterClient | None = None
    """In a cluster, this counts the requests for credentials' rate limits in place of `state`."""


@dataclass(frozen=True)
class Approval:
    """Holds what is needed to forward an approved request."""

    headers: Headers
    redactor: SecretRedactor
    """The response must pass through this."""
    credentials: list[ResolvedCredential]


class PolicyEnforcer:
    """Decides on one sandbox's connections and requests under its current grant, and records the decisions."""

    def __init__(self, services: SharedServices, sandbox_id: str, parent_id: str, grant: Grant) -> None:
        self.services = services
        self.policy = PolicyWithServices(services.operator, grant)
        self.auditor = Auditor(services.state, sandbox_id, grant)
        self._dns_cache = DnsCache(services.state, sandbox_id, parent_id)
        self.resolver = Resolver(services.dialer.resolver, lambda: self.policy, self._dns_cache, self.auditor)
        self.bandwidth = TokenBucket(services.bytes_per_second, burst=services.bytes_per_second / 4)
        self.request_rate = TokenBucket(1000, burst=1000)
        self.certificate_rate = TokenBucket(20, burst=100)
        self.http2_connections = 0
        self.http2_buffered_bytes = 0

    def update_grant(self, grant: Grant) -> None:
        self.policy = PolicyWithServices(self.services.operator, grant)
        self.auditor.grant = grant

    def new_attempt(self, address: IPv4Address, port: int) -> Attempt:
        if service := self.policy.service_at(address):
            return Attempt(address, port, is_on_this_host(service.address), (service.host,), service=service)
        return Attempt(address, port, is_on_this_host(address), self._dns_cache.names_of(address))

    def check_service(self, service: ServiceTarget) -> None:
        """Refuse to dial a service whose address is closed by now, as when the host has taken that address since."""
        if denial := operator_denial(self.services.operator, service, is_on_this_host(service.address)):
            raise EgressRefusalError(403, denial.reason, denial.rule)

    async def with_claimed_name(self, attempt: Attempt, name: str | None) -> Attempt:
        """Add the name that the guest claims, and resolve any allowed name that the DNS cache may be missing."""
        attempt = replace(attempt, name=name)
        for candidate in self.policy.names_worth_resolving(attempt)[:_MAX_NAMES_RESOLVED_AGAIN]:
            await self.resolver.refresh(candidate)
            attempt = replace(attempt, resolved_names=self._dns_cache.names_of(attempt.address))
        return attempt

    def new_outcome(self, attempt: Attempt, request: Request | None = None) -> Outcome:
        return Outcome(self.auditor, _host_of(attempt), _describe(attempt, request))

    def record(
        self,
        attempt: Attempt,
        verdict: Verdict,
        request: Request | None = None,
        *,
        status: int | None = None,
        outcome: Outcome | None = None,
    ) -> None:
        """Record a decision. `status` goes with a denial that is explained over HTTP, and `outcome` with the others."""
        kind = "request" if request else "connection"
        host = _host_of(attempt)
        allowlist_entry = None if verdict.is_final else allowlist_entry_for(attempt)
        details = _audit_details(attempt, verdict, request)
        if verdict.action == Action.DENY:
            self.auditor.record(kind, "deny", host, allowlist_entry, {**details, "status": status})
            return
        details = {**details, "attempt_id": outcome.attempt_id if outcome else None}
        is_listed = self.auditor.record(kind, "allow", host, allowlist_entry, details)
        if outcome:
            outcome.follow(host, details, is_listed=is_listed)

    def record_refusal(
        self, attempt: Attempt, refusal: EgressRefusalError, request: Request | None = None, *, is_answered: bool = True
    ) -> None:
        """Record a refusal. `is_answered` is false if the guest gets a reset instead of a response."""
        verdict = Verdict(Action.DENY, refusal.rule, str(refusal), is_final=True)
        self.record(attempt, verdict, request, status=refusal.status if is_answered else None)

    def record_upstream_failure(
        self, attempt: Attempt, refusal: EgressRefusalError, outcome: Outcome | None = None
    ) -> None:
        """Record an allowed connection whose server could not be reached or trusted, and end its outcome."""
        action = Action.DENY if refusal.rule == "certificate" or refusal.status == 403 else Action.PASS
        self.record(attempt, Verdict(action, refusal.rule, str(refusal)), status=refusal.status, outcome=outcome)
        if outcome:
            outcome.end_after(refusal)

    def check_request(self, attempt: Attempt, request: Request) -> Verdict:
        """Check the request under the current policy. A refusal is recorded and raised."""
        try:
            http_requests.check_syntax(request)
            requested_name = http_requests.host_of(request, attempt.port)
            if requested_name != attempt.name:
                connected_to = attempt.name or attempt.address
                attempt = replace(attempt, name=requested_name)  # The audit record names the host that was asked for.
                reason = f"the request names {requested_name or 'an address'}, on a connection to {connected_to}"
                raise EgressRefusalError(421, reason)
        except EgressRefusalError as refusal:
            self.record_refusal(attempt, refusal, request)
            raise
        verdict = self.policy.decide_connection(attempt)
        if verdict.action == Action.DENY:
            self.record(attempt, verdict, request, status=403)
            raise EgressRefusalError(403, verdict.reason, verdict.rule)
        return verdict

    async def charge_cluster_limits(self, attempt: Attempt, request: Request) -> None:
        """In a cluster, charge the request to the rate limits of the credentials that `approve_request` will add."""
        cluster = self.services.cluster
        if cluster is None or self.policy.decide_connection(attempt).action != Action.INSPECT:
            return
        name = attempt.name or ""
        try:
            bound = self.policy.injections(name, attempt.port)
            chosen = http_requests.choose_injections(request, name, attempt.port, bound, attempt.service)
            limits = _rate_limits(credential for injection in chosen for credential in injection.secrets)
            try:
                retry_seconds = await cluster.charge(limits) if limits else 0
            except HullboxError:
                raise EgressRefusalError(503, "a credential's rate limit cannot be checked now", "rate-limit") from None
            if retry_seconds:
                raise _over_limit(retry_seconds)
        except EgressRefusalError as refusal:
            self.record_refusal(attempt, refusal, request)
            raise

    def approve_request(self, attempt: Attempt, request: Request, outcome: Outcome) -> Approval:
        """Check the request, add its credentials and record it. A refusal is recorded and raised."""
        verdict = self.check_request(attempt, request)
        name = attempt.name or ""
        bound = self.policy.injections(name, attempt.port) if verdict.action == Action.INSPECT else []
        try:
            chosen = http_requests.choose_injections(request, name, attempt.port, bound, attempt.service)
            credentials_by_id = {credential.id: credential for injection in chosen for credential in injection.secrets}
            credentials = list(credentials_by_id.values())
            if credentials:
                self._record_injection(attempt, verdict, request, credentials, outcome)
            else:
                self.record(attempt, verdict, request, outcome=outcome)
        except EgressRefusalError as refusal:
            self.record_refusal(attempt, refusal, request)
            raise
        return Approval(http_requests.upstream_headers(request, bound, chosen), _redactor_for(bound), credentials)

    def _record_injection(
        self,
        attempt: Attempt,
        verdict: Verdict,
        request: Request,
        credentials: list[ResolvedCredential],
        outcome: Outcome,
    ) -> None:
        limits = {} if self.services.cluster else _rate_limits(credentials)
        details = {**_audit_details(attempt, verdict, request), "attempt_id": outcome.attempt_id}
        try:
            self.auditor.record_injection(
                attempt.name or "", allowlist_entry_for(attempt), credentials, details, limits
            )
        except OverLimitError as error:
            raise _over_limit(error.retry_seconds) from None
        except StateError:
            raise EgressRefusalError(503, "the use of a credential could not be recorded", "audit") from None
        outcome.follow(attempt.name, details, is_listed=True)


def _redactor_for(bound: Iterable[Injection]) -> SecretRedactor:
    """Redact every credential bound to the host, even if this request lacks it, as the server may have stored it."""
    values = []
    token_prefixes = set()
    for injection in bound:
        for credential in injection.secrets:
            values.append(credential.value)
            if credential.token_prefix:
                token_prefixes.add(credential.token_prefix)
                values.append(credential.value.rpartition(".")[2])  # All of a token but its signature can be guessed.
        if injection.secrets and injection.value.startswith("Basic "):
            values.append(injection.value.removeprefix("Basic "))
    return SecretRedactor(values, token_prefixes)


def _rate_limits(credentials: Iterable[ResolvedCredential]) -> dict[str, RateLimit]:
    return {credential_id: limit for credential in credentials for credential_id, limit in credential.limits.items()}


def _over_limit(retry_seconds: int) -> EgressRefusalError:
    reason = "a credential for it has reached its rate limit"
    return EgressRefusalError(429, reason, "rate-limit", retry_seconds=retry_seconds)


def _host_of(attempt: Attempt) -> str | None:
    return attempt.name or next(iter(attempt.resolved_names), None)


def _audit_details(attempt: Attempt, verdict: Verdict, request: Request | None) -> Details:
    return {**_describe(attempt, None), "rule": verdict.rule, "reason": verdict.reason, **_describe(attempt, request)}


def _describe(attempt: Attempt, request: Request | None) -> Details:
    details: dict[str, str | int] = {"address": str(attempt.address), "port": attempt.port}
    if attempt.service:
        details["service"] = attempt.service.name
    if request:
        details["method"] = request.method.decode("latin-1")
        details["path"] = request.path
    return details
