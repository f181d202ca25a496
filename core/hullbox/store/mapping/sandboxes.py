"""Converts sandboxes and their events to rows and back."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from hullbox.domain.cluster import Placement, SavedSize
from hullbox.domain.sandboxes.checkpoint import Checkpoint
from hullbox.domain.sandboxes.lifecycle import Downtime, Intent, LifecyclePolicy, State
from hullbox.domain.sandboxes.machine import Machine, Size, Startup
from hullbox.domain.sandboxes.sandbox import Event, Idempotency, Ingress, Sandbox
from hullbox.domain.sandboxes.sizes import SizeRange
from hullbox.domain.volume import Mount
from hullbox.store.database import AnyRow
from hullbox.store.mapping.network import network_columns, network_from_columns
from hullbox.store.tables import CheckpointRow, EventRow, SandboxRow

_POLICY = TypeAdapter(LifecyclePolicy)
_DOWNTIME = TypeAdapter(Downtime)
_CHECKPOINT = TypeAdapter(Checkpoint)
_SAVED_SIZE = TypeAdapter(SavedSize)


def all_columns(sandbox: Sandbox) -> dict[str, Any]:
    """Return the values with which a sandbox's row is inserted."""
    return {
        "id": sandbox.id,
        "team_id": sandbox.team_id,
        "template_id": sandbox.template_id,
        "template_name": sandbox.template_name,
        "disk": sandbox.machine.disk,
        "size_range": asdict(sandbox.size_range),
        "user": sandbox.user,
        "workdir": sandbox.workdir,
        "labels": sandbox.metadata,
        "env": sandbox.env,
        "access_token": sandbox.access_token,
        "ingress": asdict(sandbox.ingress),
        "inherited_credentials": list(sandbox.inherited_credentials),
        "idempotency_key": sandbox.idempotency.key if sandbox.idempotency else None,
        "request_digest": sandbox.idempotency.request_digest if sandbox.idempotency else None,
        "mounts": [asdict(mount) for mount in sandbox.mounts],
        "startup": asdict(sandbox.startup),
        "build_id": sandbox.build_id,
        "template_build_id": sandbox.template_build_id,
        "key_id": sandbox.key_id,
        **mutable_columns(sandbox),
    }


def mutable_columns(sandbox: Sandbox) -> dict[str, Any]:
    """Return the values that can change during a sandbox's life. Saving a sandbox writes only these."""
    return {
        "own_name": sandbox.name,
        "state": sandbox.state,
        "intent": sandbox.intent,
        "vcpus": sandbox.machine.size.vcpus,
        "memory_mib": sandbox.machine.size.memory_mib,
        "disk_mib": sandbox.disk_mib,
        "pending_disk_mib": sandbox.pending_disk_mib,
        "policy": _POLICY.dump_python(sandbox.policy, mode="json"),
        "rest": _DOWNTIME.dump_python(sandbox.downtime, mode="json") if sandbox.downtime else None,
        **network_columns(sandbox.network),
        "parked": sandbox.owner_pause is not None,
        "due_at": sandbox.due_at,
        "created_at": sandbox.created_at,
        "create_ms": sandbox.create_ms,
        "started_at": sandbox.started_at,
        "expires_at": sandbox.expires_at,
        "resumed_at": sandbox.resumed_at,
        "last_checkpoint_id": sandbox.last_checkpoint_id,
        "rollback_to": _CHECKPOINT.dump_python(sandbox.rollback_to, mode="json") if sandbox.rollback_to else None,
        "worker": sandbox.placement.worker,
        "epoch": sandbox.placement.epoch,
        "saved_id": sandbox.placement.snapshot_id,
        "saved_at": sandbox.placement.snapshot_at,
        "is_saved": sandbox.placement.is_snapshot_current,
        "saving_id": sandbox.placement.pending_snapshot_id,
        "saved_size": asdict(sandbox.placement.snapshot_size) if sandbox.placement.snapshot_size else None,
    }


def sandbox_from_row(row: SandboxRow | AnyRow) -> Sandbox:
    """Convert the ORM's object, or a plain row with the same columns."""
    return Sandbox(
        id=row.id,
        name=row.own_name,
        team_id=row.team_id,
        template_id=row.template_id,
        template_name=row.template_name,
        machine=Machine(row.disk, Size(row.vcpus, row.memory_mib)),
        disk_mib=row.disk_mib,
        pending_disk_mib=row.pending_disk_mib,
        size_range=SizeRange(**(row.size_range or {})),
        user=row.user,
        workdir=row.workdir,
        state=State(row.state),
        intent=Intent(row.intent) if row.intent else None,
        policy=policy_from_json(row.policy),
        downtime=_DOWNTIME.validate_python(row.rest) if row.rest else None,
        created_at=row.created_at,
        create_ms=row.create_ms,
        started_at=row.started_at,
        expires_at=row.expires_at,
        metadata=row.labels,
        env=row.env,
        access_token=row.access_token,
        ingress=_ingress_from_json(row.ingress or {}),
        network=network_from_columns(row.network, row.extended_network),
        inherited_credentials=tuple(row.inherited_credentials or ()),
        idempotency=Idempotency(row.idempotency_key, row.request_digest or "") if row.idempotency_key else None,
        mounts=tuple(Mount(**mount) for mount in row.mounts or ()),
        startup=Startup(**(row.startup or {})),
        build_id=row.build_id,
        key_id=row.key_id,
        template_build_id=row.template_build_id,
        resumed_at=row.resumed_at,
        last_checkpoint_id=row.last_checkpoint_id,
        rollback_to=_CHECKPOINT.validate_python(row.rollback_to) if row.rollback_to else None,
        placement=Placement(
            worker=row.worker,
            epoch=row.epoch,
            snapshot_id=row.saved_id,
            snapshot_at=row.saved_at,
            is_snapshot_current=row.is_saved,
            pending_snapshot_id=row.saving_id,
            snapshot_size=_SAVED_SIZE.validate_python(row.saved_size) if row.saved_size else None,
        ),
    )


def policy_from_json(stored: Mapping[str, Any]) -> LifecyclePolicy:
    return _POLICY.validate_python(stored)


def checkpoint_from_row(row: CheckpointRow) -> Checkpoint:
    return _CHECKPOINT.validate_python(row.model_dump(exclude={"number"}))


def event_from_row(row: EventRow) -> Event:
    return Event(**row.model_dump(exclude={"id", "sandbox_id", "team_id"}))


def label_digest(key: str, value: str) -> str:
    """Return the hash under which one entry of a sandbox's metadata is indexed."""
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]


def label_rows(sandbox_id: str, metadata: Mapping[str, str]) -> list[dict[str, str]]:
    """Return the rows that index a sandbox's metadata."""
    return [
        {"sandbox_id": sandbox_id, "digest": label_digest(key, value), "search_text": fold_case(f"{key}={value}")}
        for key, value in metadata.items()
    ]


def fold_case(text: str) -> str:
    """Return the form in which a search compares text. Neither database can be relied on for that beyond ASCII."""
    storable = text.encode(errors="replace").decode().replace("\0", "\ufffd")
    return unicodedata.normalize("NFC", storable.casefold())


def _ingress_from_json(stored: dict[str, Any]) -> Ingress:
    # JSON gives the tuple back as a list.
    return replace(Ingress(**stored), tls_ports=tuple(stored.get("tls_ports", ())))
