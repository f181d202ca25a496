"""Serves a sandbox's network policy, which says where its egress may go."""

from dataclasses import replace
from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from hullbox.api.base_models import Reply, RequestBody
from hullbox.api.dependencies import CallerDep, EngineDep, KeyDep, SandboxId
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.access import withholding
from hullbox.domain.errors import ConflictError
from hullbox.domain.network.destinations import normalised
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.egress.validation import MAX_ENTRIES, header_rules

router = APIRouter(tags=["Network"], route_class=ApiRoute)


class NewPolicy(RequestBody):
    """Describes a whole network policy to put in force."""

    default: Literal["allow", "deny"]
    """This field is required, so that an empty body opens nothing."""
    allow: list[str] = Field(default_factory=list)
    deny: list[str] = Field(default_factory=list)
    tls_passthrough: list[str] = Field(default_factory=list)
    headers: dict[str, dict[str, str]] = Field(default_factory=dict)
    version: int | None = None
    """This is the version to replace. If the policy has another version by now, it is left as it is."""

    def apply_to(self, current: NetworkPolicy) -> NetworkPolicy:
        return replace(
            current,
            internet=self.default == "allow",
            allow=normalised(self.allow, "allow", MAX_ENTRIES),
            deny=normalised(self.deny, "deny", MAX_ENTRIES),
            passthrough=normalised(self.tls_passthrough, "tls_passthrough", MAX_ENTRIES, addresses=False),
            headers=header_rules(self.headers, "headers"),
        )


class Policy(Reply):
    """Describes the network policy that is in force."""

    default: Literal["allow", "deny"]
    allow: list[str]
    deny: list[str]
    tls_passthrough: list[str]
    headers: dict[str, dict[str, str]]
    version: int

    @classmethod
    def from_domain(cls, policy: NetworkPolicy) -> "Policy":
        return cls(
            default="allow" if policy.internet else "deny",
            allow=list(policy.allow),
            deny=list(policy.deny),
            tls_passthrough=list(policy.passthrough),
            headers=policy.headers,
            version=policy.version,
        )


@router.get("/v1/sandboxes/{id}/network")
async def get_network(sandbox_id: SandboxId, engine: EngineDep, caller: CallerDep, key: KeyDep) -> Policy:
    """Show a sandbox's network policy."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    if key.is_viewer:
        sandbox = withholding.sandbox_for_viewer(sandbox)
    return Policy.from_domain(sandbox.network)


@router.put("/v1/sandboxes/{id}/network")
async def set_network(sandbox_id: SandboxId, body: NewPolicy, engine: EngineDep, caller: CallerDep) -> Policy:
    """Replace a sandbox's network policy. Connections that it forbids are closed when this answers."""

    def make_policy(sandbox: Sandbox) -> NetworkPolicy:
        if body.version not in (None, sandbox.network.version):
            raise ConflictError(f"The policy is at version {sandbox.network.version} by now. Read it again.")
        return body.apply_to(sandbox.network)

    sandbox = await engine.sandboxes.set_network(caller.team_id, sandbox_id, make_policy)
    return Policy.from_domain(sandbox.network)
