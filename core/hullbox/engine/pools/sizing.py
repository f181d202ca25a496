"""How many spare VMs a pool should have. Free of I/O."""

from dataclasses import dataclass


@dataclass
class PoolSizer:
    """Each create that finds the pool empty adds one. Each period in which none does takes away half of the unused."""

    floor: int
    ceiling: int
    target: int = 0
    _taken: int = 0
    _missed: int = 0

    def __post_init__(self) -> None:
        self.target = self.floor

    def note(self, *, hit: bool) -> None:
        # A template that is used once is not worth a VM.
        if not hit and (self.target or self._missed):
            self.target = min(self.target + 1, max(self.ceiling, self.floor))
        self._taken, self._missed = self._taken + 1, self._missed + (not hit)

    def end_period(self) -> None:
        if not self._missed:
            self.target = max(self.floor, (self.target + min(self._taken, self.target)) // 2)
        self._taken = self._missed = 0

    @property
    def is_over(self) -> bool:
        return not (self.target or self._taken)
