"""Speaks to the program that compares two disks. It has read what a guest wrote, so it is no more trusted than one."""

import asyncio
import codecs
import re
from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from hullbox.agent_client.connection import AgentError, Connection, Reply
from hullbox.domain.errors import ConflictError, HullboxError, InvalidError, NotFoundError
from hullbox.domain.sandboxes.changes import ChangeKind, ChangesFilter, ChangesFormat, ChangesPart, FileChange, FileType
from hullbox.guest.changes import wire
from hullbox.guest.protocol import Code, Kind, RefusedError
from hullbox.worker.changes.blocks import DiskFiles

_ERROR_CLASSES: dict[Code, type[HullboxError]] = {
    Code.NOT_FOUND: NotFoundError,
    Code.INVALID: InvalidError,
    Code.UNKNOWN_USER: InvalidError,
}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_Block = Annotated[int, Field(ge=0, lt=2**50)]
_Count = Annotated[int, Field(ge=1)]


class _Read(Reply):
    op: Literal["read"]
    disk: Literal[0, 1]
    block: _Block
    count: Annotated[_Count, Field(le=wire.MAX_READ_BLOCKS)]


class _Compare(Reply):
    op: Literal["compare"]
    ranges: Annotated[list[tuple[_Block, _Block, _Count]], Field(max_length=wire.MAX_COMPARED_RANGES)]


class _Change(Reply):
    path: Annotated[str, Field(pattern="^2f([0-9a-f]{2})*$", max_length=2 * wire.MAX_PATH_BYTES)]
    change: ChangeKind
    type: FileType
    size_bytes: Annotated[int, Field(ge=0, lt=2**64)] | None


class _Changes(Reply):
    op: Literal["changes"]
    changes: Annotated[list[_Change], Field(min_length=1, max_length=wire.MAX_BATCH_CHANGES)]


class _End(Reply):
    op: Literal["end"]
    truncated: bool


_Message = _Read | _Compare | _Changes | _End
_MESSAGE: TypeAdapter[_Message] = TypeAdapter(Annotated[_Message, Field(discriminator="op")])


async def compare(
    connection: Connection, disks: DiskFiles, wanted: ChangesFilter, *, is_template: bool
) -> AsyncGenerator[ChangesPart]:
    """Send the request, serve the blocks that the program asks for, and yield its result within the limits."""
    await connection.send(vars(wanted) | {"is_template": is_template})
    result = _Result(wanted)
    while True:
        try:
            kind, payload = await connection.receive(Kind.MESSAGE, Kind.DATA)
        except RefusedError as error:
            raise _ERROR_CLASSES.get(error.code, ConflictError)(_CONTROL_CHARACTERS.sub("?", str(error))) from None
        if kind == Kind.DATA:
            yield result.part_with_data(payload)
            continue
        try:
            message = _MESSAGE.validate_json(payload)
        except ValidationError:
            raise AgentError("It sent a malformed message") from None
        if isinstance(message, _Read):
            await connection.send_data(await asyncio.to_thread(disks.read, message.disk, message.block, message.count))
        elif isinstance(message, _Compare):
            if sum(count for _, _, count in message.ranges) > wire.MAX_COMPARED_BLOCKS:
                raise AgentError("It asked to compare too many blocks at once")
            positions = await asyncio.to_thread(disks.compare, message.ranges)
            if positions:
                await connection.send_data(b"".join(map(wire.POSITION.pack, positions)))
            else:
                await connection.end_data()  # This is the only way to send an empty frame.
        elif isinstance(message, _Changes):
            yield result.part_with_changes(message.changes)
        else:
            yield ChangesPart(is_truncated=message.truncated)
            return


class _Result:
    """Checks each part of the result against the format and the limits."""

    def __init__(self, wanted: ChangesFilter) -> None:
        self._wanted = wanted
        self._count = 0
        self._bytes = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def part_with_data(self, data: bytes) -> ChangesPart:
        self._bytes += len(data)
        if self._wanted.format == ChangesFormat.JSON:
            raise AgentError("It sent bytes instead of a list")
        if self._bytes > wire.MAX_OUTPUT_BYTES:
            raise InvalidError(f"The result has more than {wire.MAX_OUTPUT_BYTES} bytes. Choose or exclude some paths.")
        if self._wanted.format == ChangesFormat.DIFF:
            data = self._decoder.decode(data).encode()
        return ChangesPart(data=data)

    def part_with_changes(self, batch: list[_Change]) -> ChangesPart:
        changes = tuple(FileChange(bytes.fromhex(one.path), one.change, one.type, one.size_bytes) for one in batch)
        self._count += len(changes)
        self._bytes += sum(len(change.path) for change in changes)
        is_within_limits = self._count <= self._wanted.limit and self._bytes <= wire.MAX_LISTED_PATH_BYTES
        if self._wanted.format != ChangesFormat.JSON or not is_within_limits:
            raise AgentError("It listed more changes than it was asked for")
        return ChangesPart(changes=changes)
