"""Keeps a request that was delayed on its way from acting on a sandbox that has since moved to another worker."""

from collections import OrderedDict

from hullbox.domain.errors import UnavailableError

_MAX_REMEMBERED_SANDBOXES = 100_000


class FencingTokens:
    """Remembers the highest epoch that each sandbox's requests have carried, and refuses lower ones.

    A sandbox's epoch rises when its placement changes, and stays 0 on a single machine. The epochs are kept only in
    memory, since no call outlasts the process that it was sent to.
    """

    def __init__(self) -> None:
        self._epochs: OrderedDict[str, int] = OrderedDict()

    def admit(self, sandbox_id: str, epoch: int) -> None:
        """Record a request's epoch, or raise `UnavailableError` if a higher one has been seen."""
        if epoch < self._epochs.get(sandbox_id, 0):
            raise UnavailableError("The sandbox has left this worker since that request was made. Try again.")
        if epoch:
            self._epochs[sandbox_id] = epoch
            self._epochs.move_to_end(sandbox_id)
            if len(self._epochs) > _MAX_REMEMBERED_SANDBOXES:
                self._epochs.popitem(last=False)
