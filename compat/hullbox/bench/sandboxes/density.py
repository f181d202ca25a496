"""Measures how much of the host's memory an idle sandbox takes."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from hullbox.bench.results import Measurement, SampleSizes
from hullbox.bench.sandboxes.latency import echo
from hullbox.bench.target import Target
from hullbox.config.layout import Layout
from hullbox.host.linux import proc_field
from hullbox.worker.vm.cgroups import Cgroups

_MOST_SANDBOXES = 10
# In this time a guest does each of its periodic tasks, and writes out what it changed when it started.
_LONGEST_IDLE_SECONDS = 35


def measure_density(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Measure the VMMs of sandboxes that have run one command and then been idle.

    The proportional set size (PSS) divides each shared page between the processes that map it. The resident size,
    which is the baseline, counts such a page in full.
    """
    assert target.settings
    cgroups = Cgroups(Layout(target.settings.data_dir).name)
    count = min(sizes.running, _MOST_SANDBOXES)
    measurement = Measurement(
        "idle-memory",
        f"Proportional memory (PSS) of an idle sandbox, at {count}",
        "MiB",
        baseline_title="its resident memory, with shared pages counted in full",
    )
    with ExitStack() as cleanup:
        sandboxes = []
        for _ in range(count):
            target.wait_for_full_pool()
            sandboxes.append(cleanup.enter_context(target.create()))
            echo(sandboxes[-1])
        time.sleep(min(sizes.rounds, _LONGEST_IDLE_SECONDS))
        for sandbox in sandboxes:
            pids = cgroups.pids(sandbox.sandbox_id)
            measurement.samples.append(_total_mib(pids, "Pss"))
            measurement.baseline.append(_total_mib(pids, "Rss"))
    yield measurement


def _total_mib(pids: set[int], field: str) -> float:
    return sum(proc_field(f"{pid}/smaps_rollup", field) for pid in pids) / 1024
