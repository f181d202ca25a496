"""Writes a lifecycle event as E2B does: in camel case for the REST routes, and in snake case for a receiver."""

import base64
import hashlib
import json
from typing import Annotated

from pydantic import PlainValidator

from hullbox.domain.events.lifecycle import EgressRules, EventType, LifecycleEvent
from hullbox.domain.events.webhook import Delivery
from hullbox.domain.network.destinations import parse_destination
from hullbox.domain.sandboxes.sandbox import EndReason
from hullbox.e2b.rest.models import Json
from hullbox.web.timestamps import timestamp

TYPE_NAMES = {
    EventType.CREATED: "sandbox.lifecycle.created",
    EventType.UPDATED: "sandbox.lifecycle.updated",
    EventType.PAUSED: "sandbox.lifecycle.paused",
    EventType.RESUMED: "sandbox.lifecycle.resumed",
    EventType.SNAPSHOTTED: "sandbox.lifecycle.checkpointed",
    EventType.DELETED: "sandbox.lifecycle.killed",
}
# Receivers that predate `type` read these.
_LABELS = {
    EventType.CREATED: "create",
    EventType.UPDATED: "update",
    EventType.PAUSED: "pause",
    EventType.RESUMED: "resume",
    EventType.SNAPSHOTTED: "checkpoint",
    EventType.DELETED: "kill",
}
_KILL_REASONS = {EndReason.KILLED: "request", EndReason.EXPIRED: "timeout", EndReason.UNCLAIMED: "timeout"}
_VERSION = "v2"


def _parse_type(name: object) -> EventType:
    for event_type, known_name in TYPE_NAMES.items():
        if name == known_name:
            return event_type
    raise ValueError(f"it must be one of {', '.join(TYPE_NAMES.values())}")


NamedType = Annotated[EventType, PlainValidator(_parse_type)]
"""A field of this type takes E2B's name for a type of event."""


def event_json(event: LifecycleEvent) -> Json:
    """Describe an event for the REST routes."""
    return {
        "id": event.id,
        "version": _VERSION,
        "type": TYPE_NAMES[event.type],
        "timestamp": timestamp(event.at),
        "eventData": _event_data(event),
        "sandboxId": event.sandbox_id,
        "sandboxExecutionId": event.execution_id,
        "sandboxTemplateId": event.template_id,
        "sandboxBuildId": event.template_build_id or "",
        "sandboxTeamId": event.team_id,
    }


def request_body(event: LifecycleEvent) -> str:
    """Return the body that a receiver gets. It is the same for every attempt, so it is not stored."""
    body = {
        "id": event.id,
        "version": _VERSION,
        "type": TYPE_NAMES[event.type],
        "timestamp": timestamp(event.at),
        "event_category": "lifecycle",
        "event_label": _LABELS[event.type],
        "event_data": _event_data(event),
        "sandbox_id": event.sandbox_id,
        "sandbox_execution_id": event.execution_id,
        "sandbox_template_id": event.template_id,
        "sandbox_build_id": event.template_build_id or "",
        "sandbox_team_id": event.team_id,
    }
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False)


def request_headers(webhook_id: str, attempt_id: str, signature: str) -> dict[str, str]:
    return {
        "Content-Type": "application/json",
        "User-Agent": "Hullbox",
        "e2b-webhook-id": webhook_id,
        "e2b-delivery-id": attempt_id,
        "e2b-signature-version": "v1",
        "e2b-signature": signature,
    }


def signed_request(delivery: Delivery, attempt_id: str, secret: str) -> tuple[dict[str, str], bytes]:
    """Return the headers and the body of one attempt. E2B's signature is a plain hash, and not an HMAC."""
    body = request_body(delivery.event).encode()
    signature = base64.b64encode(hashlib.sha256(secret.encode() + body).digest()).decode().rstrip("=")
    return request_headers(delivery.webhook.id, attempt_id, signature), body


def _event_data(event: LifecycleEvent) -> Json:
    details = event.details
    data: Json = {"sandbox_metadata": event.metadata}
    if details.expires_at:
        data["set_timeout"] = timestamp(details.expires_at)
    if details.egress:
        data["network_egress"] = _egress_json(details.egress)
    if execution := details.execution:
        data["execution"] = {
            "started_at": timestamp(execution.started_at),
            "vcpu_count": execution.size.vcpus,
            "memory_mb": execution.size.memory_mib,
            "execution_time": execution.duration_ms,
        }
    if details.end_reason:
        data["kill_reason"] = _KILL_REASONS.get(details.end_reason, "unknown")
    return data


def _egress_json(rules: EgressRules) -> Json:
    denied = _ranges(rules.deny)
    return {
        "allowed_cidrs": _ranges(rules.allow),
        "denied_cidrs": denied if rules.internet else list(dict.fromkeys([*denied, "0.0.0.0/0"])),
        "allowed_domains": [entry for entry in rules.allow if parse_destination(entry).name],
    }


def _ranges(entries: tuple[str, ...]) -> list[str]:
    """List the entries that are addresses, each with its prefix length, and with its port if it has one."""
    destinations = [destination for destination in map(parse_destination, entries) if destination.network]
    return [f"{each.network}:{each.port}" if each.port else str(each.network) for each in destinations]
