"""Measures what the timeline adds to a command."""

from collections.abc import Iterator

from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.sandboxes.latency import echo
from hullbox.bench.target import Target

# The difference is far smaller than the spread of the samples, so it takes many of them.
_BLOCKS_PER_ROUND = 0.25
_COMMANDS_PER_BLOCK = 20


def measure_timeline(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Time commands in one sandbox, whose timeline is turned on and off in turn."""
    measurement = Measurement(
        "echo-timeline", 'commands.run("echo hi") with the timeline', baseline_title="the same with the timeline off"
    )
    levels = [("full", measurement.samples), ("off", measurement.baseline)]
    with target.create() as sandbox:
        target.wait_for_full_pool()
        for _ in range(max(round(sizes.rounds * _BLOCKS_PER_ROUND), 1)):
            levels.reverse()  # Neither always comes first, so a drift in the host's speed favours neither.
            for level, samples in levels:
                target.call("PATCH", f"/v1/sandboxes/{sandbox.sandbox_id}", {"timeline": {"level": level}})
                echo(sandbox)
                samples += [time_ms(echo, sandbox) for _ in range(min(_COMMANDS_PER_BLOCK, sizes.rounds))]
    yield measurement
