"""Measures the server's CPU time for a sandbox that gets a new VM and is deleted again."""

from collections.abc import Iterator
from functools import partial

from hullbox.bench.baselines.cpu import FLOOR_TITLE, CpuMeter, cpu_meter
from hullbox.bench.results import Measurement, SampleSizes
from hullbox.bench.target import Target


def measure_create_cpu(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Each sample is the mean of several creates and deletes, one after another."""
    measurement = Measurement(
        "create-cpu", "Server CPU for a create with no pool, and its delete", baseline_title=FLOOR_TITLE
    )
    with cpu_meter(target) as meter:
        work = partial(_create_and_delete, target, meter)
        work()
        target.wait_for_full_pool()
        for _ in range(sizes.slow_rounds):
            meter.sample(measurement, work, sizes.rounds // sizes.slow_rounds)
    yield measurement


def _create_and_delete(target: Target, meter: CpuMeter) -> None:
    with target.create(from_pool=False):
        meter.exclude_vms()
