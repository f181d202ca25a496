"""A sandbox's network policy."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from hullbox.api.operations import Body, Call, Operations, Reply
from hullbox.domain.destinations import normalised
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import ConflictError
from hullbox.engine.egress.validation import MAX_ENTRIES, header_rules

api = Operations("Network")


class NewPolicy(Body):
    default: Literal["allow", "deny"]
    """It is required, so that an empty body opens nothing."""
    allow: list[str] = Field(default_factory=list)
    deny: list[str] = Field(default_factory=list)
    tls_passthrough: list[str] = Field(default_factory=list)
    headers: dict[str, dict[str, str]] = Field(default_factory=dict)
    version: int | None = None
    """The version that this replaces. If the policy has another by now, it is left as it is."""

    def replacing(self, before: NetworkPolicy) -> NetworkPolicy:
        return replace(
            before,
            internet=self.default == "allow",
            allow=normalised(self.allow, "allow", MAX_ENTRIES),
            deny=normalised(self.deny, "deny", MAX_ENTRIES),
            passthrough=normalised(self.tls_passthrough, "tls_passthrough", MAX_ENTRIES, addresses=False),
            headers=header_rules(self.headers, "headers"),
        )


class Policy(Reply):
    default: Literal["allow", "deny"]
    allow: list[str]
    deny: list[str]
    tls_passthrough: list[str]
    headers: dict[str, dict[str, str]]
    version: int

    @classmethod
    def of(cls, policy: NetworkPolicy) -> "Policy":
        return cls(
            default="allow" if policy.internet else "deny",
            allow=list(policy.allow),
            deny=list(policy.deny),
            tls_passthrough=list(policy.passthrough),
            headers=policy.headers,
            version=policy.version,
        )


@api("GET /v1/sandboxes/{id}/network")
async def get_network(call: Call) -> Policy:
    """Show a sandbox's network policy."""
    return Policy.of((await call.engine.sandboxes.get(*call.sandbox)).network)


@api("PUT /v1/sandboxes/{id}/network")
async def set_network(call: Call, body: NewPolicy) -> Policy:
    """Replace a sandbox's network policy. Connections that it forbids are closed when this answers."""

    def amend(before: NetworkPolicy) -> NetworkPolicy:
        if body.version not in (None, before.version):
            raise ConflictError(f"The policy is at version {before.version} by now. Read it again.")
        return body.replacing(before)

    return Policy.of((await call.engine.sandboxes.set_network(*call.sandbox, lambda one: amend(one.network))).network)
