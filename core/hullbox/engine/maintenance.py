"""Keeps VMs from starting while a single machine is drained."""

from hullbox.domain.errors import UnavailableError


class MaintenanceMode:
    """Tells creates, wakes and pools that the server is being drained. A cluster drains each worker instead."""

    def __init__(self) -> None:
        self._drains = 0
        self.unrecorded_claims: set[str] = set()
        """These sandboxes have been taken from a pool and have no record yet. A drain has to wait for them too."""

    @property
    def is_on(self) -> bool:
        return self._drains > 0

    def enter(self) -> None:
        """Begin a drain. Drains may overlap, and VMs start again when each of them has called `leave`."""
        self._drains += 1

    def leave(self) -> None:
        self._drains -= 1

    def require_off(self) -> None:
        if self.is_on:
            raise UnavailableError("The server is being drained for maintenance. Try again shortly.")
