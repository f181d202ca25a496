"""Turns a comparison of two disks, and its result, into gRPC's messages and back."""

import grpc

from hullbox.domain.errors import ConflictError, HullboxError
from hullbox.domain.sandboxes.changes import (
    ChangeKind,
    ChangesFilter,
    ChangesFormat,
    ChangesPart,
    ComparedDisks,
    FileChange,
    FileType,
)
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.rpc import wire
from hullbox.rpc.generated import worker_pb2 as pb


def request_message(sandbox: Sandbox, disks: ComparedDisks, wanted: ChangesFilter) -> pb.CompareRequest:
    return pb.CompareRequest(
        sandbox_id=sandbox.id,
        machine=wire.machine_message(sandbox.machine),
        old_snapshot_id=disks.old_snapshot_id or "",
        new_snapshot_id=disks.new_snapshot_id or "",
        is_template=disks.is_template,
        format=wanted.format.value,
        paths=wanted.paths,
        excludes=wanted.excludes,
        user=wanted.user or sandbox.user,
        limit=wanted.limit,
    )


def disks_from(request: pb.CompareRequest) -> ComparedDisks:
    return ComparedDisks(request.old_snapshot_id or None, request.new_snapshot_id or None, request.is_template)


def filter_from(request: pb.CompareRequest) -> ChangesFilter:
    return ChangesFilter(
        ChangesFormat(request.format), tuple(request.paths), tuple(request.excludes), request.user, request.limit
    )


def part_message(part: ChangesPart) -> pb.CompareReply:
    changes = [
        pb.FileChange(path=one.path, change=one.change.value, type=one.type.value, size_bytes=one.size_bytes)
        for one in part.changes
    ]
    return pb.CompareReply(changes=changes, data=part.data, is_truncated=part.is_truncated)


def part_from(reply: pb.CompareReply) -> ChangesPart:
    return ChangesPart(tuple(map(_change_from, reply.changes)), reply.data, reply.is_truncated)


def error_from(failure: grpc.aio.AioRpcError) -> HullboxError:
    if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
        return ConflictError("The sandbox's worker has to be upgraded before it can compare disks.")
    return wire.error_from(failure)


def _change_from(message: pb.FileChange) -> FileChange:
    size_bytes = message.size_bytes if message.HasField("size_bytes") else None
    return FileChange(message.path, ChangeKind(message.change), FileType(message.type), size_bytes)
