"""Reads what the host's kernel knows about a VMM and its network namespace. The guest is not asked."""

import os
from contextlib import suppress
from pathlib import Path

from hullbox.worker.vm.network import TAP_NAME

_TCP_ESTABLISHED = b"01"
_UNINTERRUPTIBLE = b"D"


class VmmCounters:
    """Reads one VMM's entries in /proc. Every method raises `OSError` once the VMM has ended."""

    def __init__(self, pid: int, uid: int) -> None:
        self._uid = str(uid).encode()
        self._proc = Path(f"/proc/{pid}")

    def cpu_seconds(self) -> float:
        user_ticks, system_ticks = _stat_fields(self._proc)[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")

    def packets(self) -> tuple[int, int]:
        """Return how many packets have come from the guest, and how many have gone to it."""
        counters = (self._proc / "net/dev").read_text().partition(f"{TAP_NAME}:")[2].split()
        return (int(counters[1]), int(counters[9])) if counters else (0, 0)

    def has_open_connection(self) -> bool:
        """Tell whether a request or the gateway has a connection to the guest. This blocks."""
        for line in (self._proc / "net/tcp").read_bytes().splitlines()[1:]:
            columns = line.split()
            state = columns[3]
            owner_uid = columns[7]
            # A volume's connection has the VM's uid, and is always open.
            if state == _TCP_ESTABLISHED and owner_uid != self._uid:
                return True
        return False

    def waits_for_host(self) -> bool:
        """Tell whether a thread of the VMM is blocked in the host's kernel, as on a slow disk."""
        for thread in (self._proc / "task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if _stat_fields(thread)[0] == _UNINTERRUPTIBLE:
                    return True
        return False


def _stat_fields(directory: Path) -> list[bytes]:
    """Return the fields of a process's or a thread's `stat` that follow its name."""
    return (directory / "stat").read_bytes().rpartition(b")")[2].split()
