"""Creates, commands and pauses. Each sample and its baseline are taken in turn, so both meet the same noise."""

import os
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime

from e2b import Sandbox, Template

from hullbox.bench.results import Effort, Measurement, milliseconds
from hullbox.bench.target import PATIENCE_SECONDS, Target, helper
from hullbox.domain.errors import HostError
from hullbox.host import programs

_BACK_TO_BACK = 8
_RUNSC = ("runsc", "--network=none", "--ignore-cgroups", "do", "echo", "hi")
_TIMED_IN_GUEST = "a=$EPOCHREALTIME; bash -l -c 'echo hi' >/dev/null; echo $a $EPOCHREALTIME"


def echo(sandbox: Sandbox) -> None:
    if (said := sandbox.commands.run("echo hi", timeout=PATIENCE_SECONDS).stdout) != "hi\n":
        raise HostError(f"`echo hi` printed {said[:100]!r}.")


def _timed_create(
    target: Target, made: ExitStack, *, with_echo: bool = False, from_pool: bool = True
) -> tuple[float, Sandbox]:
    began = time.perf_counter()
    made.callback((sandbox := target.create(from_pool=from_pool)).kill)
    if with_echo:
        echo(sandbox)
    return (time.perf_counter() - began) * 1000, sandbox


def creates(target: Target, effort: Effort) -> Iterator[Measurement]:
    nothing = "the same call, to a server that does nothing"
    spaced = Measurement("create", "Create from a full pool", baseline_title=nothing)
    burst = Measurement("create-back-to-back", f"Create, {_BACK_TO_BACK} back to back", baseline_title=nothing)
    with helper("null_server") as url:
        idle = Target(url, target.key)
        for number in range(effort.rounds + 1):
            target.await_pool()
            baseline = milliseconds(idle.create)
            with ExitStack() as made:
                taken, sandbox = _timed_create(target, made)
                sandbox.is_running()
            if number:  # The first has opened the connections.
                spaced.samples.append(taken)
                spaced.baseline.append(baseline)
        yield spaced
        for _ in range(effort.slow_rounds):
            target.await_pool()
            burst.baseline += [milliseconds(idle.create) for _ in range(_BACK_TO_BACK)]
            with ExitStack() as made:
                burst.samples += [_timed_create(target, made)[0] for _ in range(min(_BACK_TO_BACK, effort.rounds))]
        burst.note = "The pool runs empty at first, and grows from round to round"
        yield burst


def first_commands(target: Target, effort: Effort) -> Iterator[Measurement]:
    pooled = Measurement(
        "first-echo", "Create from the pool, and a first echo", baseline_title="gVisor's `runsc do echo`"
    )
    for _ in range(effort.rounds):
        target.await_pool()
        with suppress(OSError, subprocess.CalledProcessError):
            if target.settings and programs.find("runsc") and not os.geteuid():
                pooled.baseline.append(milliseconds(lambda: subprocess.run(_RUNSC, check=True, capture_output=True)))
        with ExitStack() as made:
            pooled.samples.append(_timed_create(target, made, with_echo=True)[0])
    pooled.note = "" if pooled.baseline or not target.settings else "Its baseline needs root and Debian's runsc"
    yield pooled
    if target.settings:
        own = "the VMM's start and load, and that echo timed in the guest"
        fresh = Measurement("first-echo-no-pool", "Create with no pool, and a first echo", baseline_title=own)
        for _ in range(effort.rounds):
            target.await_pool()
            with ExitStack() as made:
                taken, sandbox = _timed_create(target, made, with_echo=True, from_pool=False)
                events = {event["message"]: event for event in target.log(sandbox)}
            start, end = (
                datetime.fromisoformat(events[f"Process {verb}"]["timestamp"]) for verb in ("started", "ended")
            )
            fresh.samples.append(taken)
            fresh.baseline.append(
                float(events["Sandbox created"]["fields"]["vmm_ms"]) + (end - start).total_seconds() * 1000
            )
        yield fresh


def commands(target: Target, effort: Effort) -> Iterator[Measurement]:
    measure = Measurement("echo", 'commands.run("echo hi")', baseline_title="`bash -l -c 'echo hi'` timed in the guest")
    with target.create() as sandbox:
        target.await_pool()
        echo(sandbox)
        for _ in range(effort.rounds):
            measure.samples.append(milliseconds(echo, sandbox))
            began, ended = map(float, sandbox.commands.run(_TIMED_IN_GUEST).stdout.split())
            measure.baseline.append((ended - began) * 1000)
        # In an older guest, the agent is process 1.
        status = sandbox.commands.run("grep -s RssAnon /.hullbox/process/status || grep RssAnon /proc/1/status").stdout
    yield measure
    if target.settings:
        yield Measurement("agent-memory", "The guest agent's anonymous memory", "MiB", [int(status.split()[1]) / 1024])


def suspends(target: Target, effort: Effort) -> Iterator[Measurement]:
    measure = Measurement("suspend", "Suspend of an idle sandbox of 2 GiB", baseline_title="the same with 512 MiB")
    name = f"bench-{secrets.token_hex(6)}"
    built = Template.build(Template().from_base_image(), name, memory_mb=2048, **target.options)
    try:
        for _ in range(min(3 * effort.slow_rounds, effort.rounds)):
            for template, samples in ((name, measure.samples), ("base", measure.baseline)):
                with target.create(template, from_pool=False) as sandbox:
                    echo(sandbox)
                    samples.append(milliseconds(lambda: sandbox.pause(**target.options)))
    finally:
        target.call("DELETE", f"/templates/{built.template_id}")
    yield measure
