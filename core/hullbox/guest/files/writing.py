"""Writes the content of a file for a user, whether the file is on a disk or in memory."""

import contextlib
import os
from collections.abc import Iterator

from hullbox.guest.accounts import Account
from hullbox.guest.processes.memory import CommandMemory, is_in_memory


class FileWriter:
    """Appends to one open file. `memory` is given if what is written counts against the commands' memory."""

    def __init__(self, descriptor: int, memory: CommandMemory | None) -> None:
        self._descriptor = descriptor
        self._memory = memory

    def write(self, data: bytes) -> None:
        self._require_room()
        while data:
            written_bytes = os.write(self._descriptor, data)
            data = data[written_bytes:]

    def copy_from(self, source: int, most_bytes: int) -> int:
        """Have the kernel copy the next bytes of an open file, and return how many there were."""
        self._require_room()
        return os.sendfile(self._descriptor, source, None, most_bytes)

    def _require_room(self) -> None:
        if self._memory:
            self._memory.require_room_for_data()


@contextlib.contextmanager
def writing(file: int, account: Account, memory: CommandMemory | None) -> Iterator[FileWriter]:
    """Yield a writer for an empty file. The file is complete when the block has ended without an error."""
    if memory and is_in_memory(file):
        with memory.writing_as_command(file, account) as pipe:
            yield FileWriter(pipe, memory)
    else:
        yield FileWriter(file, None)
