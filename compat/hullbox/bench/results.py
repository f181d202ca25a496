"""What a benchmark has found. Free of I/O."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

PERCENTILES = (50, 90, 99)


def percentile(samples: list[float], rank: int, *, is_speed: bool = False) -> float:
    """The nearest rank, so always a sample. The higher ranks are the slower ones."""
    return sorted(samples, reverse=is_speed)[max(math.ceil(len(samples) * rank / 100), 1) - 1]


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - began) * 1000


@dataclass
class Measurement:
    id: str
    title: str
    unit: str = "ms"
    samples: list[float] = field(default_factory=list)
    baseline_title: str = ""
    baseline: list[float] = field(default_factory=list)
    note: str = ""

    def summary(self) -> dict[str, Any]:
        own, baseline = self._percentiles(self.samples), self._percentiles(self.baseline)
        ratios = {rank: round(own[rank] / baseline[rank], 2) for rank in own if baseline.get(rank)}
        against = {"title": self.baseline_title, "count": len(self.baseline), **baseline} if baseline else None
        facts = {"id": self.id, "title": self.title, "unit": self.unit, "count": len(self.samples), **own}
        return facts | {"baseline": against, "ratio": ratios or None, "note": self.note or None}

    def _percentiles(self, samples: list[float]) -> dict[str, float]:
        return {
            f"p{rank}": round(percentile(samples, rank, is_speed=self.unit == "MiB/s"), 3)
            for rank in PERCENTILES
            if samples
        }


@dataclass(frozen=True)
class Effort:
    rounds: int
    """For what takes milliseconds."""
    slow_rounds: int
    transfer_mib: int
    stored: tuple[int, int]
    running: int


FULL, BRIEF = Effort(40, 5, 256, (1000, 10_000), 50), Effort(2, 1, 4, (20, 200), 3)
