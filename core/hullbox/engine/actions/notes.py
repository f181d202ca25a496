"""Lets the engine tell the action log what only it knows about the current request. Outside one, nothing is noted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from sqlalchemy import Connection

from hullbox.domain.actions import ActionRecord
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.team import ApiKey, Team
from hullbox.store.actions import add_unless_stored

Facts = dict[str, Any]


class ActionNotes:
    """Collects the facts about one request. The front end derives a class that makes the record from them."""

    def __init__(self) -> None:
        self.key: ApiKey | None = None
        self.acting_team: Team | None = None
        self.facts: dict[str, Facts] = {}
        """This describes the first thing of each kind, such as `template`, that the request has found or made."""
        self.stored: ActionRecord | None = None
        """This is the record as it was committed together with the change."""

    def add(self, kind: str, facts: Facts) -> None:
        self.facts.setdefault(kind, facts)

    def record_of_create(self, sandbox: Facts) -> ActionRecord | None:
        """Return the record that the request will have if this sandbox is what it asked for, and otherwise None."""
        return None


current_notes: ContextVar[ActionNotes | None] = ContextVar("action_notes", default=None)


def note_key(key: ApiKey) -> None:
    """Note the key that the request has sent, even if it has been revoked or has expired."""
    if notes := current_notes.get():
        notes.key = key


def note_acting_team(team: Team) -> Team:
    """Note the team that an admin acts as, and return it."""
    if notes := current_notes.get():
        notes.acting_team = team
    return team


def note(kind: str, **facts: object) -> None:
    """Note something that the request has found or made, with its `id` and its `name`. No fact may be a secret."""
    if notes := current_notes.get():
        notes.add(kind, facts)


def note_sandbox_name(sandbox: Sandbox) -> None:
    """Add the name to the sandbox that the request is about. Any other that the engine reads meanwhile is ignored."""
    notes = current_notes.get()
    if notes and (facts := notes.facts.get("sandbox")) and facts["id"] == sandbox.id:
        facts.setdefault("name", sandbox.name)


def note_policy(policy: NetworkPolicy) -> None:
    note("network", **_policy_facts(policy))


def note_new_sandbox(sandbox: Sandbox) -> None:
    """Note a sandbox that has been made, unless it is a build's, which a create at a new size may need first."""
    if not sandbox.build_id:
        note("new_sandbox", **_sandbox_facts(sandbox))


@contextmanager
def storing_record_of(sandbox: Sandbox) -> Iterator[Callable[[Connection], None] | None]:
    """Yield a write for the transaction that completes a create, so that its record needs no commit of its own."""
    notes = current_notes.get()
    record = notes.record_of_create(_sandbox_facts(sandbox)) if notes and not sandbox.build_id else None
    yield partial(add_unless_stored, record) if record else None
    if notes and record:
        notes.stored = record


def _sandbox_facts(sandbox: Sandbox) -> Facts:
    settings = {
        "template_id": sandbox.template_id,
        "vcpus": sandbox.machine.size.vcpus,
        "memory_mib": sandbox.machine.size.memory_mib,
        "private_ports": sandbox.ingress.token is not None,
        "volumes": [mount.volume_id for mount in sandbox.mounts],
        **{f"network.{name}": value for name, value in _policy_facts(sandbox.network).items()},
    }
    return {"id": sandbox.id, "name": sandbox.name, "settings": settings}


def _policy_facts(policy: NetworkPolicy) -> Facts:
    """Describe a policy without its headers' values and its proxy's login."""
    parts = {
        "allow": policy.allow,
        "deny": policy.deny,
        "tls_passthrough": policy.passthrough,
        "header_hosts": list(policy.headers),
        "dns_servers": policy.dns_servers,
        "proxy": policy.proxy is not None,
    }
    return {"default": "allow" if policy.internet else "deny"} | {name: part for name, part in parts.items() if part}
