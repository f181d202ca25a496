"""Times a checkpoint against a suspend, and a rollback against a wake."""

from collections.abc import Iterator

from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.sandboxes.latency import echo
from hullbox.bench.target import Target


def measure_checkpoints(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Each round has a new sandbox, which has just been restored and has run one command before each step."""
    checkpoint = Measurement("checkpoint", "Checkpoint of an idle sandbox", baseline_title="its suspend")
    rollback = Measurement("rollback", "Rollback to a checkpoint", baseline_title="a wake of the same sandbox")
    for _ in range(min(3 * sizes.slow_rounds, sizes.rounds)):
        target.wait_for_full_pool()
        with target.create(from_pool=False) as sandbox:
            for measured, action, body in (
                (checkpoint.baseline, "suspend", {}),
                (rollback.baseline, "wake", {}),
                (checkpoint.samples, "checkpoints", {"name": "bench"}),
                (rollback.samples, "rollback", {"checkpoint": "bench"}),
            ):
                if action != "wake":
                    echo(sandbox)
                path = f"/v1/sandboxes/{sandbox.sandbox_id}/{action}"
                measured.append(time_ms(target.call, "POST", path, body))
            echo(sandbox)
    yield checkpoint
    yield rollback
