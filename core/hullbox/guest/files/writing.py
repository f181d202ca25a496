"""Writes the content of a file for a user, whether the file is on a disk or in memory."""

import contextlib
import os
from collections.abc import Iterator

from hullbox.guest.accounts import Account
from hullbox.guest.processes.memory import CommandMemory, is_in_memory

_FREES_ENOUGH_BYTES = 16 * 1024 * 1024


class FileWriter:
    """Appends to one open file. `memory` is given if what is written counts against the commands' memory."""

    def __init__(self, descriptor: int, memory: CommandMemory | None) -> None:
        self._descriptor = descriptor
        self._memory = memory
        self._written_bytes = 0

    def write(self, data: bytes) -> None:
        self._require_room()
        self._written_bytes += len(data)
        while data:
            data = data[os.write(self._descriptor, data) :]

    def copy_from(self, source: int, most_bytes: int) -> int:
        """Have the kernel copy the next bytes of an open file, and return how many there were."""
        self._require_room()
        copied_bytes = os.sendfile(self._descriptor, source, None, most_bytes)
        self._written_bytes += copied_bytes
        return copied_bytes

    def _require_room(self) -> None:
        if self._memory:
            self._memory.require_room_for_data(self._written_bytes)


@contextlib.contextmanager
def writing(file: int, account: Account, memory: CommandMemory | None) -> Iterator[FileWriter]:
    """Yield a writer for an empty file. The file is complete when the block has ended without an error."""
    if memory and is_in_memory(file):
        with memory.writing_as_command(file, account) as pipe:
            yield FileWriter(pipe, memory)
    else:
        yield FileWriter(file, None)


def require_room_to_replace(path: str, memory: CommandMemory | None) -> None:
    """Raise if the file exists and is in memory, and nothing could be written to it once it has been emptied."""
    if memory is None or not os.path.isfile(path):
        return
    file = os.open(path, os.O_PATH)
    try:
        # A large file makes room for its successor.
        if is_in_memory(file) and os.fstat(file).st_size < _FREES_ENOUGH_BYTES:
            memory.require_room_for_data()
    finally:
        os.close(file)
