"""Checks a snapshot's files against their checksums. All functions block.

Reading the files is slow, so each result is kept in the snapshot's `measured.json`, with a stamp of the file. A file
is read again only if it was changed or moved, or the host has restarted, since it was last measured.
"""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from hullbox.domain.errors import UnusableSnapshotError
from hullbox.host import checksums
from hullbox.host.checksums import Checksum
from hullbox.worker.vmm.driver import DISK

MEASUREMENTS_FILE = "measured.json"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_ONE_SECOND_NS = 10**9

_Measurements = dict[str, tuple[str, Checksum]]
"""This maps a file's name to its stamp, and to the checksum that the file had under that stamp."""
_MEASUREMENTS = TypeAdapter(_Measurements)


def verify_files(directory: Path, expected_checksums: dict[str, Checksum]) -> None:
    """Raise `UnusableSnapshotError` unless each of these files has its checksum."""
    measurements: _Measurements = {}
    with suppress(OSError, ValueError):
        measurements = _MEASUREMENTS.validate_json((directory / MEASUREMENTS_FILE).read_bytes())
    # The disk comes last, since it takes longest.
    for name in sorted(expected_checksums, key=lambda name: name == DISK):
        expected = expected_checksums[name]
        try:
            length = (directory / name).stat().st_size
            if length != expected.length:
                raise UnusableSnapshotError(f"its {name} file has {length} bytes instead of {expected.length}")
            actual = _measure(directory, name, measurements)
        except OSError as error:
            raise UnusableSnapshotError(f"its {name} file cannot be read: {error.strerror}") from None
        if actual != expected:
            raise UnusableSnapshotError(f"its {name} file does not match its checksum")


def record_measurements(directory: Path, known_checksums: dict[str, Checksum]) -> None:
    """Record that files which were just written have these checksums, so that `verify_files` need not read them."""
    for name in known_checksums:
        path = directory / name
        status = path.stat()
        # File times tick coarsely. Once set back, they show even a write in this very instant.
        if status.st_nlink == 1:
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - _ONE_SECOND_NS))
    measurements = {name: (_stamp(directory / name), checksum) for name, checksum in known_checksums.items()}
    _write_measurements(directory, measurements)


def copy_measurements(source: Path, target: Path) -> None:
    """Let a directory of hard links to another's files use the measurements of those."""
    with suppress(FileNotFoundError):
        (target / MEASUREMENTS_FILE).write_bytes((source / MEASUREMENTS_FILE).read_bytes())


def _measure(directory: Path, name: str, measurements: _Measurements) -> Checksum:
    """Return the file's checksum. Unless the measurements have a current one, read the file and add it to them."""
    path = directory / name
    stamp = _stamp(path)
    if name in measurements:
        recorded_stamp, checksum = measurements[name]
        if recorded_stamp == stamp:
            return checksum
    checksum = checksums.of(path)
    measurements[name] = (stamp, checksum)
    with suppress(OSError):
        _write_measurements(directory, measurements)
    return checksum


def _write_measurements(directory: Path, measurements: _Measurements) -> None:
    (directory / MEASUREMENTS_FILE).write_bytes(_MEASUREMENTS.dump_json(measurements))


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{_BOOT_ID.read_text().strip()} {os.statvfs(path).f_fsid} {status.st_ino} {status.st_mtime_ns}"
