"""Keeps an order that was delayed on its way from acting on a sandbox that has since moved."""

from collections import OrderedDict

from hullbox.domain.errors import UnavailableError

_REMEMBERED = 100_000


class FencingTokens:
    """Memory is enough, since no call outlasts the process that it was sent to."""

    def __init__(self) -> None:
        self._epochs: OrderedDict[str, int] = OrderedDict()

    def admit(self, sandbox_id: str, epoch: int) -> None:
        if epoch < self._epochs.get(sandbox_id, 0):
            raise UnavailableError("The sandbox has left this worker since that order was given. Try again.")
        if epoch:
            self._epochs[sandbox_id] = epoch
            self._epochs.move_to_end(sandbox_id)
            if len(self._epochs) > _REMEMBERED:
                self._epochs.popitem(last=False)
