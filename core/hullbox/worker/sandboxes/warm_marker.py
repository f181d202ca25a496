"""Marks a VM as a warm VM, with a file in the VM's directory."""

from pathlib import Path

from pydantic import TypeAdapter

from hullbox.domain.sandboxes.machine import GuestIdentity

_FILE_NAME = "spare"
_IDENTITY = TypeAdapter(GuestIdentity)


class WarmVmMarker:
    """Records that a VM waits in a pool, and who has claimed it.

    The file is empty until the VM is claimed. It then holds the identity that the VM is to take, and is removed once
    the VM has taken it. It is not synced, since it has to outlast only the worker, and not the host.
    """

    def __init__(self, vm_directory: Path) -> None:
        self._path = vm_directory / _FILE_NAME
        self.is_set = self._path.exists()
        content = self._path.read_bytes() if self.is_set else b""
        self.claimant = _IDENTITY.validate_json(content) if content else None

    @property
    def is_unclaimed(self) -> bool:
        return self.is_set and self.claimant is None

    def set(self) -> None:
        self._path.touch(0o600)
        self.is_set = True

    def claim(self, identity: GuestIdentity) -> None:
        partial = self._path.with_suffix(".partial")
        partial.write_bytes(_IDENTITY.dump_json(identity))
        self._path.unlink()  # Renaming over it would have the filesystem write the new one out first.
        partial.rename(self._path)
        self.claimant = identity

    def clear(self) -> None:
        self._path.unlink()
        self.is_set = False
        self.claimant = None
