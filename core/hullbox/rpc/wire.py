"""Turns domain values and errors into gRPC's, and back.

A function named `..._message` makes a protobuf message, and its partner `..._from` reads one.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import grpc

from hullbox.domain import errors
from hullbox.domain.cluster import HostFeatures, RemoteSnapshot
from hullbox.domain.measures import WorkerMeasures
from hullbox.domain.sandboxes.lifecycle import State, VmStatus
from hullbox.domain.sandboxes.machine import GuestIdentity, Machine, Size
from hullbox.domain.storage import Kind, StorageItem, WorkerStatus
from hullbox.domain.templates.recipe import RegistryLogin
from hullbox.rpc import interceptors
from hullbox.rpc.generated import worker_pb2 as pb

Reply = TypeVar("Reply")
MAX_ERROR_CHARACTERS = 4000
_CHANNEL_CLOSED = "The server is stopping, or the worker has left the cluster. Try again shortly."
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", 16 * 1024 * 1024),
    ("grpc.max_metadata_size", 64 * 1024),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.enable_http_proxy", 0),
)

# An error crosses the wire as the first status here that fits its class, so a subclass comes before its base.
_ERROR_CLASS_BY_STATUS: dict[grpc.StatusCode, type[errors.HullboxError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidError,
    grpc.StatusCode.NOT_FOUND: errors.NotFoundError,
    grpc.StatusCode.DATA_LOSS: errors.UnusableSnapshotError,
    grpc.StatusCode.FAILED_PRECONDITION: errors.ConflictError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.NoCapacityError,
    # gRPC keeps UNAVAILABLE for its own failures.
    grpc.StatusCode.OUT_OF_RANGE: errors.UnavailableError,
    grpc.StatusCode.ABORTED: errors.VmError,
}


def local_channel(path: Path) -> grpc.aio.Channel:
    """Make a channel to another process on this host, over its Unix socket."""
    return grpc.aio.insecure_channel(f"unix:{path}", options=CHANNEL_OPTIONS, interceptors=interceptors.for_channels)


def status_of(error: errors.HullboxError) -> grpc.StatusCode:
    """Return the status with which a server reports this error."""
    for status, error_class in _ERROR_CLASS_BY_STATUS.items():
        if isinstance(error, error_class):
            return status
    return grpc.StatusCode.ABORTED


def error_from(failure: grpc.aio.AioRpcError) -> errors.HullboxError:
    """Return the error that a failed call to a worker stands for."""
    if error_class := _ERROR_CLASS_BY_STATUS.get(failure.code()):
        return error_class(failure.details())
    if failure.code() == grpc.StatusCode.UNKNOWN:
        return errors.VmError("The worker failed. The server's log has the cause.")
    return errors.NoAnswerError("The worker is not answering. Try again shortly.")


@contextmanager
def translate_errors(to_error: Callable[[grpc.aio.AioRpcError], errors.HullboxError] = error_from) -> Iterator[None]:
    """Turn the failure of a call in the block into a domain error."""
    try:
        yield
    except grpc.aio.AioRpcError as failure:
        raise to_error(failure) from failure
    except grpc.aio.UsageError as failure:  # The call began after its channel was closed.
        raise errors.NoAnswerError(_CHANNEL_CLOSED) from failure
    except asyncio.CancelledError:
        # Closing a channel cancels its calls, and not their callers. Only a caller's own cancellation may pass.
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise errors.NoAnswerError(_CHANNEL_CLOSED) from None


async def stream_replies(call: "grpc.aio.UnaryStreamCall[Any, Reply]") -> AsyncGenerator[Reply]:
    """Yield a streaming call's replies. Closing the generator cancels the call."""
    try:
        async for reply in call:
            yield reply
    finally:
        call.cancel()


def machine_message(machine: Machine) -> pb.Machine:
    return pb.Machine(disk=machine.disk, vcpus=machine.size.vcpus, memory_mib=machine.size.memory_mib)


def machine_from(message: pb.Machine) -> Machine:
    return Machine(message.disk, Size(message.vcpus, message.memory_mib))


def identity_message(identity: GuestIdentity) -> pb.Identity:
    return pb.Identity(
        host_name=identity.host_name,
        user=identity.user,
        workdir=identity.workdir,
        env=identity.env,
        token_sha256=identity.token_sha256,
        volumes=identity.volumes,
    )


def identity_from(message: pb.Identity) -> GuestIdentity:
    return GuestIdentity(
        host_name=message.host_name,
        user=message.user,
        workdir=message.workdir,
        env=dict(message.env),
        token_sha256=message.token_sha256,
        volumes=dict(message.volumes),
    )


def login_message(login: RegistryLogin | None) -> pb.Login | None:
    return pb.Login(**asdict(login)) if login else None


def login_from(message: pb.Login) -> RegistryLogin | None:
    if not message.kind:
        return None
    return RegistryLogin(
        kind="ecr" if message.kind == "ecr" else "basic",
        name=message.name,
        secret=message.secret,
        region=message.region,
    )


def vm_status_message(status: VmStatus) -> pb.Condition:
    return pb.Condition(
        state=status.state.value,
        has_memory=status.has_memory,
        loss=status.loss,
        vmm_seconds=status.vmm_seconds,
        stored=pb.Stored(**asdict(status.stored)) if status.stored else None,
    )


def vm_status_from(message: pb.Condition) -> VmStatus:
    return VmStatus(
        state=State(message.state),
        has_memory=message.has_memory,
        loss=message.loss,
        vmm_seconds=message.vmm_seconds,
        stored=_remote_snapshot_from(message.stored),
    )


def storage_item_message(item: StorageItem) -> pb.Item:
    return pb.Item(
        kind=item.kind, name=item.name, size_bytes=item.size_bytes, used_at_unix_seconds=item.used_at.timestamp()
    )


def storage_item_from(message: pb.Item) -> StorageItem:
    return StorageItem(
        kind=Kind(message.kind),
        name=message.name,
        size_bytes=message.size_bytes,
        used_at=datetime.fromtimestamp(message.used_at_unix_seconds, UTC),
    )


def host_features_from(message: pb.HostFeatures) -> HostFeatures:
    return HostFeatures(message.kernel, tuple(message.cpu_flags), message.agent_version)


def worker_status_from(message: pb.StatusReply) -> WorkerStatus:
    return WorkerStatus(
        name=message.name,
        vmm=message.vmm,
        cpus=message.cpus,
        memory_mib=message.memory_mib,
        promised_memory_mib=message.promised_memory_mib,
        vms=message.vms,
        disk_bytes=message.disk_bytes,
        free_disk_bytes=message.free_disk_bytes,
    )


def worker_measures_from(message: pb.StatusReply) -> WorkerMeasures | None:
    if not message.HasField("measures"):
        return None
    return WorkerMeasures.model_validate(message.measures, from_attributes=True)


def _remote_snapshot_from(message: pb.Stored) -> RemoteSnapshot | None:
    if not message.id:
        return None
    return RemoteSnapshot(
        id=message.id,
        fit=message.fit,
        size_bytes=message.size_bytes,
        packs=tuple(message.packs),
        features=host_features_from(message.features),
    )
