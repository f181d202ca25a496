"""Stops a backup, a restore or a verification before it fills a disk."""

from collections.abc import Iterable
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import files

_CHECK_EVERY_BYTES = 32 * files.MIB
_LEAST_FREE_BYTES = 2 * _CHECK_EVERY_BYTES


class SpaceGuard:
    """Raises `HostError` when a directory's filesystem has less than `spare_bytes` free. `advice` ends the message."""

    def __init__(self, directories: Iterable[Path], spare_bytes: int, advice: str) -> None:
        self._directories = list(directories)
        self._spare_bytes = max(spare_bytes, _LEAST_FREE_BYTES)
        self._advice = advice
        self._unchecked_bytes = 0

    def require(self, more_bytes: int = 0) -> None:
        """Check that there is room for this much more."""
        for directory in self._directories:
            free_bytes = files.free_bytes(directory)
            if free_bytes - more_bytes < self._spare_bytes:
                raise HostError(
                    f"Not enough disk space in {directory}: {free_bytes // files.MIB} MiB is free, and "
                    f"{self._spare_bytes // files.MIB} MiB must stay free. {self._advice}"
                )

    def on_written(self, written_bytes: int) -> None:
        self._unchecked_bytes += written_bytes
        if self._unchecked_bytes >= _CHECK_EVERY_BYTES:
            self._unchecked_bytes = 0
            self.require()
