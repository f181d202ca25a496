"""Times creating a sandbox, running a command and suspending.

Each sample is taken next to its baseline, so that both see the same load on the host.
"""

import os
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime

from e2b import Sandbox, Template

from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.subprocesses import run_module
from hullbox.bench.target import TIMEOUT_SECONDS, Target
from hullbox.domain.errors import HostError
from hullbox.host import programs

_BURST_SIZE = 8
_NULL_SERVER_BASELINE = "the same call, to a server that does nothing"
_RUNSC_ECHO = ("runsc", "--network=none", "--ignore-cgroups", "do", "echo", "hi")
_ECHO_TIMED_IN_GUEST = "a=$EPOCHREALTIME; bash -l -c 'echo hi' >/dev/null; echo $a $EPOCHREALTIME"
# In an older guest, the agent is process 1.
_PRINT_AGENT_MEMORY = "grep -s RssAnon /.hullbox/process/status || grep RssAnon /proc/1/status"


def echo(sandbox: Sandbox) -> None:
    """Run the smallest useful command, and check its output."""
    output = sandbox.commands.run("echo hi", timeout=TIMEOUT_SECONDS).stdout
    if output != "hi\n":
        raise HostError(f"`echo hi` printed {output[:100]!r}.")


def measure_create(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Time creating a sandbox, one at a time and in bursts."""
    with run_module("baselines.null_server") as url:
        null_target = Target(url, target.key)
        yield _create_from_full_pool(target, null_target, sizes)
        yield _create_in_bursts(target, null_target, sizes)


def _create_from_full_pool(target: Target, null_target: Target, sizes: SampleSizes) -> Measurement:
    measurement = Measurement("create", "Create from a full pool", baseline_title=_NULL_SERVER_BASELINE)
    for round_number in range(sizes.rounds + 1):
        target.wait_for_full_pool()
        baseline_ms = time_ms(null_target.create)
        with ExitStack() as cleanup:
            create_ms, sandbox = _timed_create(target, cleanup)
            sandbox.is_running()
        if round_number > 0:  # The first round only opens the connections.
            measurement.samples.append(create_ms)
            measurement.baseline.append(baseline_ms)
    return measurement


def _create_in_bursts(target: Target, null_target: Target, sizes: SampleSizes) -> Measurement:
    measurement = Measurement(
        "create-back-to-back",
        f"Create, {_BURST_SIZE} back to back",
        baseline_title=_NULL_SERVER_BASELINE,
        note="The pool runs empty at first, and grows from round to round",
    )
    for _ in range(sizes.slow_rounds):
        target.wait_for_full_pool()
        measurement.baseline += [time_ms(null_target.create) for _ in range(_BURST_SIZE)]
        with ExitStack() as cleanup:
            for _ in range(min(_BURST_SIZE, sizes.rounds)):
                create_ms, _ = _timed_create(target, cleanup)
                measurement.samples.append(create_ms)
    return measurement


def measure_first_command(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Time a create together with the first command, with a warm VM and without one."""
    yield _first_command_with_pool(target, sizes)
    if target.settings:
        yield _first_command_without_pool(target, sizes)


def _first_command_with_pool(target: Target, sizes: SampleSizes) -> Measurement:
    measurement = Measurement(
        "first-echo", "Create from the pool, and a first echo", baseline_title="gVisor's `runsc do echo`"
    )
    for _ in range(sizes.rounds):
        target.wait_for_full_pool()
        with suppress(OSError, subprocess.CalledProcessError):
            if target.settings and programs.find("runsc") and os.geteuid() == 0:
                baseline_ms = time_ms(lambda: subprocess.run(_RUNSC_ECHO, check=True, capture_output=True))
                measurement.baseline.append(baseline_ms)
        with ExitStack() as cleanup:
            total_ms, _ = _timed_create(target, cleanup, with_echo=True)
        measurement.samples.append(total_ms)
    if target.settings and not measurement.baseline:
        measurement.note = "Its baseline needs root and Debian's runsc"
    return measurement


def _first_command_without_pool(target: Target, sizes: SampleSizes) -> Measurement:
    measurement = Measurement(
        "first-echo-no-pool",
        "Create with no pool, and a first echo",
        baseline_title="the VMM's start and load, and that echo timed in the guest",
    )
    for _ in range(sizes.rounds):
        target.wait_for_full_pool()
        with ExitStack() as cleanup:
            total_ms, sandbox = _timed_create(target, cleanup, with_echo=True, from_pool=False)
            events = {event["message"]: event for event in target.log_of(sandbox)}
        vmm_ms = float(events["Sandbox created"]["fields"]["vmm_ms"])
        echo_started_at = datetime.fromisoformat(events["Process started"]["timestamp"])
        echo_ended_at = datetime.fromisoformat(events["Process ended"]["timestamp"])
        measurement.samples.append(total_ms)
        measurement.baseline.append(vmm_ms + (echo_ended_at - echo_started_at).total_seconds() * 1000)
    return measurement


def measure_command(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Time a command in a sandbox that is already running, and then read how much memory its agent uses."""
    measurement = Measurement(
        "echo", 'commands.run("echo hi")', baseline_title="`bash -l -c 'echo hi'` timed in the guest"
    )
    with target.create() as sandbox:
        target.wait_for_full_pool()
        echo(sandbox)
        for _ in range(sizes.rounds):
            measurement.samples.append(time_ms(echo, sandbox))
            started_at, ended_at = map(float, sandbox.commands.run(_ECHO_TIMED_IN_GUEST).stdout.split())
            measurement.baseline.append((ended_at - started_at) * 1000)
        memory_line = sandbox.commands.run(_PRINT_AGENT_MEMORY).stdout
    yield measurement
    if target.settings:
        agent_kib = int(memory_line.split()[1])
        yield Measurement("agent-memory", "The guest agent's anonymous memory", "MiB", [agent_kib / 1024])


def measure_suspend(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Time suspending a large sandbox against a small one, which shows what unused memory costs."""
    measurement = Measurement("suspend", "Suspend of an idle sandbox of 2 GiB", baseline_title="the same with 512 MiB")
    large_template = f"bench-{secrets.token_hex(6)}"
    build = Template.build(Template().from_base_image(), large_template, memory_mb=2048, **target.sdk_options)
    try:
        for _ in range(min(3 * sizes.slow_rounds, sizes.rounds)):
            measurement.samples.append(_timed_suspend(target, large_template))
            measurement.baseline.append(_timed_suspend(target, "base"))
    finally:
        target.call("DELETE", f"/templates/{build.template_id}")
    yield measurement


def _timed_suspend(target: Target, template: str) -> float:
    with target.create(template, from_pool=False) as sandbox:
        echo(sandbox)
        return time_ms(lambda: sandbox.pause(**target.sdk_options))  # The SDK's pause is Hullbox's suspend.


def _timed_create(
    target: Target, cleanup: ExitStack, *, with_echo: bool = False, from_pool: bool = True
) -> tuple[float, Sandbox]:
    """Create a sandbox that `cleanup` will delete. Return the milliseconds that it took, and the sandbox."""
    started_at = time.perf_counter()
    sandbox = target.create(from_pool=from_pool)
    cleanup.callback(sandbox.kill)
    if with_echo:
        echo(sandbox)
    return (time.perf_counter() - started_at) * 1000, sandbox
