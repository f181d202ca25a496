"""Holds the benchmark's samples, and summarises them as percentiles and ratios."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

PERCENTILES = (50, 90, 99)


@dataclass(frozen=True)
class SampleSizes:
    """Says how many samples to take, and how large to make each case."""

    rounds: int
    """The number of samples of an operation that takes milliseconds."""
    slow_rounds: int
    """The number of samples of an operation that takes seconds."""
    transfer_mib: int
    few_stored: int
    many_stored: int
    """The same requests are timed with this many suspended sandboxes, and with `few_stored` for the baseline."""
    most_stored: int
    """Pages are timed with this many suspended sandboxes, and again with `few_stored` for the baseline."""
    running: int
    """The server's memory is measured with this many running sandboxes."""


FULL = SampleSizes(
    rounds=40, slow_rounds=5, transfer_mib=256, few_stored=1000, many_stored=10_000, most_stored=100_000, running=50
)
BRIEF = SampleSizes(rounds=2, slow_rounds=1, transfer_mib=4, few_stored=20, many_stored=200, most_stored=200, running=3)


@dataclass
class Measurement:
    """Collects the samples of one figure, and those of its baseline."""

    id: str
    title: str
    unit: str = "ms"
    samples: list[float] = field(default_factory=list)
    baseline_title: str = ""
    baseline: list[float] = field(default_factory=list)
    note: str = ""

    def summary(self) -> dict[str, Any]:
        """Return this figure as `hullbox bench --json` prints it. A ratio compares percentiles of the same rank."""
        measured = self._percentiles(self.samples)
        baseline = self._percentiles(self.baseline)
        ratios = {rank: round(measured[rank] / baseline[rank], 2) for rank in measured if baseline.get(rank)}
        return {
            "id": self.id,
            "title": self.title,
            "unit": self.unit,
            "count": len(self.samples),
            **measured,
            "baseline": {"title": self.baseline_title, "count": len(self.baseline), **baseline} if baseline else None,
            "ratio": ratios or None,
            "note": self.note or None,
        }

    def _percentiles(self, samples: list[float]) -> dict[str, float]:
        if not samples:
            return {}
        is_speed = self.unit.endswith("/s")
        return {f"p{rank}": round(percentile(samples, rank, is_speed=is_speed), 3) for rank in PERCENTILES}


def percentile(samples: list[float], rank: int, *, is_speed: bool = False) -> float:
    """Return the sample of the nearest rank. A higher rank is always slower, so for a speed it is a smaller number."""
    fastest_first = sorted(samples, reverse=is_speed)
    position = max(math.ceil(len(samples) * rank / 100), 1)
    return fastest_first[position - 1]


def time_ms(work: Callable[..., object], *arguments: object) -> float:
    """Call a function, and return how many milliseconds that took."""
    started_at = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - started_at) * 1000
