"""A guest that boots on a busy host gets the same clock as any other, since a template's memory keeps it for good."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.waiting import wait_until
from tests.harness.work import sh

_RUNNING_SECONDS = 3
"""How much of the boot is disturbed. The kernel has chosen its clocks by then."""


def clock_of(sandbox):
    devices = sh(sandbox, "cat /sys/devices/system/clock{source/*/current_clocksource,events/*/current_device}")
    timers = sh(sandbox, "cat /proc/timer_list", user="root")
    rate = int(re.search(r"Clock Event Device: lapic.*?mult: +(\d+)", timers, re.DOTALL)[1])
    return devices.split(), re.findall(r"hres_active *: (\d)", timers), rate


@pytest.mark.manual
def test_a_boot_that_the_host_keeps_interrupting_ends_with_the_usual_clock(server, sandbox):
    *usual, usual_rate = clock_of(sandbox)
    assert usual == [["tsc", "lapic", "lapic"], ["1", "1"]]
    server.native(sandbox.sandbox_id, "suspend", memory=False)

    def vmm():
        with suppress(ValueError, OSError, psutil.Error):
            return Cgroups(server.layout.name).pids(sandbox.sandbox_id) and server.vmm(sandbox.sandbox_id)
        return None

    with ThreadPoolExecutor() as pool:
        waking = pool.submit(server.native, sandbox.sandbox_id, "wake")
        process = wait_until(vmm, "the VMM runs")
        chance = random.Random(1)
        with suppress(psutil.NoSuchProcess):
            while sum(process.cpu_times()[:2]) < _RUNNING_SECONDS and not waking.done():
                process.suspend()
                time.sleep(chance.choice([0.02, 0.02, 0.02, 0.1, 0.3]))
                process.resume()
                time.sleep(0.02)
        waking.result()
    *disturbed, rate = clock_of(sandbox)
    assert disturbed == usual
    assert rate == pytest.approx(usual_rate, rel=0.06)
