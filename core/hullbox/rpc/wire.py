"""Turns domain values and errors into gRPC's, and back."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import grpc

from hullbox.domain import errors
from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.lifecycle import State, VmStatus
from hullbox.domain.machine import GuestIdentity, Machine, Size
from hullbox.domain.storage import WorkerStatus
from hullbox.rpc.generated import worker_pb2 as pb

T = TypeVar("T")
MAX_ERROR_CHARACTERS = 4000
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", 16 * 1024 * 1024),
    ("grpc.max_metadata_size", 64 * 1024),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.enable_http_proxy", 0),
)

_ERROR_OF_STATUS: dict[grpc.StatusCode, type[errors.HullboxError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidError,
    grpc.StatusCode.NOT_FOUND: errors.NotFoundError,
    grpc.StatusCode.DATA_LOSS: errors.UnusableSnapshotError,
    grpc.StatusCode.FAILED_PRECONDITION: errors.ConflictError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.NoCapacityError,
    # gRPC keeps UNAVAILABLE for its own failures.
    grpc.StatusCode.OUT_OF_RANGE: errors.UnavailableError,
    grpc.StatusCode.ABORTED: errors.VmError,
}


def status_of(error: errors.HullboxError) -> grpc.StatusCode:
    matching = (status for status, kind in _ERROR_OF_STATUS.items() if isinstance(error, kind))
    return next(matching, grpc.StatusCode.ABORTED)


def error_from(failure: grpc.aio.AioRpcError) -> errors.HullboxError:
    if kind := _ERROR_OF_STATUS.get(failure.code()):
        return kind(failure.details())
    if failure.code() == grpc.StatusCode.UNKNOWN:
        return errors.VmError("The worker failed. The server's log has the cause.")
    return errors.UnavailableError("The worker is not answering. Try again shortly.")


@contextmanager
def translated(error_of: Callable[[grpc.aio.AioRpcError], errors.HullboxError] = error_from) -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as failure:
        raise error_of(failure) from failure
    except asyncio.CancelledError:
        # Closing a channel cancels its calls, and not their callers.
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise
        raise errors.UnavailableError("The worker has left the cluster. Try again shortly.") from None


async def follow(call: "grpc.aio.UnaryStreamCall[Any, T]") -> AsyncGenerator[T]:
    """Leaving it cancels the call."""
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
        message.host_name, message.user, message.workdir, dict(message.env), message.token_sha256, dict(message.volumes)
    )


def condition_message(condition: VmStatus) -> pb.Condition:
    return pb.Condition(
        state=condition.state.value,
        has_memory=condition.has_memory,
        loss=condition.loss,
        vmm_seconds=condition.vmm_seconds,
        stored=pb.Stored(**asdict(condition.stored)) if condition.stored else None,
    )


def condition_from(message: pb.Condition) -> VmStatus:
    given = message.stored
    stored = RemoteSnapshot(given.id, given.fit, given.size_bytes, tuple(given.packs)) if given.id else None
    return VmStatus(State(message.state), message.has_memory, message.loss, message.vmm_seconds, stored)


def status_from(message: pb.StatusReply) -> WorkerStatus:
    return WorkerStatus(
        *(message.name, message.vmm, message.cpus, message.memory_mib, message.promised_memory_mib),
        *(message.vms, message.disk_bytes, message.free_disk_bytes),
    )


def local_channel(path: Path) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(f"unix:{path}", options=CHANNEL_OPTIONS)
