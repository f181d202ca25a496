"""Remembers for a day how much room the workers had."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import UnavailableError
from hullbox.domain.storage import WorkerStatus
from hullbox.engine.workers.directory import WorkerDirectory

SAMPLE_SECONDS = 60
KEPT_SECONDS = 86400


@dataclass(frozen=True)
class CapacitySample:
    """Sums up the `WorkerStatus` of all the workers that answered at one time."""

    at: datetime
    memory_mib: int
    promised_memory_mib: int
    free_disk_bytes: int
    vms: int

    @classmethod
    def of(cls, statuses: Iterable[WorkerStatus]) -> "CapacitySample":
        answering = [status for status in statuses if status.state != "unavailable"]
        return cls(
            at=datetime.now(UTC),
            memory_mib=sum(status.memory_mib for status in answering),
            promised_memory_mib=sum(status.promised_memory_mib for status in answering),
            free_disk_bytes=sum(status.free_disk_bytes for status in answering),
            vms=sum(status.vms for status in answering),
        )


class CapacityHistory:
    """Keeps the samples in this process's memory. Taking one makes no call to a worker."""

    def __init__(self, workers: WorkerDirectory) -> None:
        self._workers = workers
        self._samples: deque[CapacitySample] = deque(maxlen=KEPT_SECONDS // SAMPLE_SECONDS)

    async def take_sample(self) -> None:
        sample = CapacitySample.of(await self._workers.reported_statuses())
        while self._samples and self._samples[-1].at >= sample.at:  # The clock has been set back.
            self._samples.pop()
        self._samples.append(sample)

    async def samples(self, period_seconds: int, step_seconds: int) -> list[CapacitySample]:
        """List the last sample of each step that has one, oldest first. The last is taken now."""
        try:
            present = CapacitySample.of(await self._workers.statuses())
        except UnavailableError:
            present = CapacitySample.of([])
        since = present.at - timedelta(seconds=period_seconds)
        samples = [*(sample for sample in self._samples if since <= sample.at < present.at), present]
        return list({sample.at.timestamp() // step_seconds: sample for sample in samples}.values())
