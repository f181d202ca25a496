"""Decides how many warm VMs a pool should have. Nothing here does any I/O."""

from dataclasses import dataclass


@dataclass
class PoolSizer:
    """Follows the demand for one pool, and sets its `target` between `min_size` and `max_size`.

    Each create that finds the pool empty adds one VM. Each period without such a miss removes half of the unused VMs.
    A pool whose target is 0 grows only from its second miss in a period.

    `max_size` is the setting `pool_max_size`, and `min_size` comes from `PoolTable`.
    """

    min_size: int
    max_size: int
    target: int = 0
    _takes: int = 0
    _misses: int = 0

    def __post_init__(self) -> None:
        self.target = self.min_size

    def record_create(self, *, hit: bool) -> None:
        """Count a create, which has either found a warm VM or not."""
        self._takes += 1
        if hit:
            return
        # A template that is used only once is not worth a VM, so an empty pool grows from its second miss.
        if self.target or self._misses:
            self.target = min(self.target + 1, max(self.max_size, self.min_size))
        self._misses += 1

    def record_no_capacity(self, ready: int) -> None:
        """Lower the target to the number of ready VMs. The creates that found no room had raised it too."""
        self.target = max(self.min_size, ready)

    def end_period(self) -> None:
        if not self._misses:
            used = min(self._takes, self.target)
            self.target = max(self.min_size, (self.target + used) // 2)
        self._takes = 0
        self._misses = 0

    def reset(self, min_size: int) -> None:
        """Start again from a new minimum size."""
        self.min_size = min_size
        self.target = min_size

    @property
    def is_unused(self) -> bool:
        """Return whether the pool wants no VM and has not been used in this period, so that it can be forgotten."""
        return not self.target and not self._takes
