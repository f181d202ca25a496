"""The mark on a VM that waits in a pool. It is empty until the VM is claimed, and then holds who it is to be."""

from pathlib import Path

from pydantic import TypeAdapter

from hullbox.domain.machine import GuestIdentity

_IDENTITY = TypeAdapter(GuestIdentity)


class WarmVmMarker:
    """It is not synced: it need outlast only the worker, and not the host."""

    def __init__(self, cell: Path) -> None:
        self._path = cell / "spare"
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
        (partial := self._path.with_suffix(".partial")).write_bytes(_IDENTITY.dump_json(identity))
        self._path.unlink()  # Renaming over it would have the filesystem write the new one out first.
        partial.rename(self._path)
        self.claimant = identity

    def clear(self) -> None:
        self._path.unlink()
        self.is_set, self.claimant = False, None
