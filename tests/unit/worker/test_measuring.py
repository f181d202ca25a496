"""A worker reports the CPU time of VMs that have ended too, and counts each kind of failure."""

import pytest

from hullbox.worker.sandboxes import queries
from hullbox.worker.sandboxes.operations.stop import stop_sandbox
from tests.unit.worker.fake_host import SANDBOX, eventually


def measures(manager):
    return queries.worker_status(manager).measures


async def test_cpu_time_outlasts_its_vm_and_is_not_reported_again_by_the_next_worker(host):
    manager = await host.start_worker()
    await host.start()
    host.counters.cpu_seconds.return_value = 5
    assert measures(manager).vm_cpu_seconds == 5

    manager = await host.start_worker()
    host.counters.cpu_seconds.return_value = 7
    await stop_sandbox(manager, SANDBOX)
    assert measures(manager).vm_cpu_seconds == 2


@pytest.mark.parametrize(
    ("console", "cause"), [("", "hung"), ("Kernel panic\n", "panicked"), ("reboot: Power down\n", "shut_down")]
)
async def test_a_guest_that_stops_is_counted_by_its_cause(host, console, cause):
    manager = await host.start_worker(hang_timeout_seconds=0 if console else 1)
    await host.start()
    host.silence_agent()
    queries.new_tcp_socket(manager, SANDBOX)
    host.print_on_console(SANDBOX, console)
    await eventually(lambda: SANDBOX not in manager.running)
    assert dict(measures(manager).vm_failures) == {"vmm_died": 0, "hung": 0, "panicked": 0, "shut_down": 0, cause: 1}
