"""Measures what Hullbox costs before it does any work: an idle server's memory, and the start of a command."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.server.scratch_server import scratch_server
from hullbox.bench.target import Target
from hullbox.config.settings import ENV_PREFIX
from hullbox.host.linux import proc_field

_IMPORT_HTTPX = (sys.executable, "-P", "-c", "import httpx")
_HULLBOX_PS = (sys.executable, "-P", "-c", "from hullbox.cli.main import main; main()", "ps")


def measure_footprint(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Measure on a new server, since the operator's may have grown and may have any number of sandboxes."""
    assert target.settings
    with scratch_server(target.settings) as (server, pid):
        server.wait_for_full_pool()
        yield from _idle_memory(pid)
        yield _list_command(server, sizes)


def _idle_memory(supervisor_pid: int) -> Iterator[Measurement]:
    children = Path(f"/proc/{supervisor_pid}/task/{supervisor_pid}/children").read_text().split()

    def total_mib(field: str) -> float:
        return sum(proc_field(f"{pid}/smaps_rollup", field) for pid in (supervisor_pid, *children)) / 1024

    note = "This counts a library once for each process that has loaded it"
    yield Measurement("idle-server-rss", "The idle server's resident memory", "MiB", [total_mib("Rss")], note=note)
    yield Measurement("idle-server-anonymous", "The idle server's anonymous memory", "MiB", [total_mib("Anonymous")])


def _list_command(server: Target, sizes: SampleSizes) -> Measurement:
    """Time `hullbox ps` as it runs on the server's own host, where it has to read the settings."""
    assert server.settings
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ENV_PREFIX)}
    environment |= {"HULLBOX_CONFIG": "/dev/null", "HULLBOX_DATA_DIR": str(server.settings.data_dir)}

    def run(command: tuple[str, ...]) -> None:
        subprocess.run(command, env=environment, check=True, capture_output=True)

    measurement = Measurement("ps", "`hullbox ps`", baseline_title='`python -c "import httpx"`')
    for _ in range(min(3 * sizes.slow_rounds, sizes.rounds)):
        measurement.samples.append(time_ms(run, _HULLBOX_PS))
        measurement.baseline.append(time_ms(run, _IMPORT_HTTPX))
    return measurement
