"""Works out how many sandboxes a team ran and started in each step of a period. Times are in Unix seconds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class StepChanges:
    """Sums up the events of one step. `highest` and `last` are relative to the number that ran as the period began."""

    starts: int
    highest: int
    last: int


_NO_CHANGES = StepChanges(0, 0, 0)


@dataclass(frozen=True)
class ActivityStep:
    """Describes a team's sandboxes during one step."""

    unix_seconds: int
    """The step begins at this time."""
    most_running: int
    """At most this many were running at once."""
    starts_per_second: float
    """Both a create and a resume count as a start."""


def activity_steps(
    running_at_start: int, changes: Mapping[int, StepChanges], beginnings: Iterable[int], step_seconds: int
) -> list[ActivityStep]:
    """Describe the steps that begin at the given times, which must be in order and include every key of `changes`."""
    steps = []
    running = running_at_start
    for beginning in beginnings:
        most_running = running
        step = changes.get(beginning, _NO_CHANGES)
        if beginning in changes:
            most_running = max(running, running_at_start + step.highest)
            running = running_at_start + step.last
        steps.append(ActivityStep(beginning, most_running, step.starts / step_seconds))
    return steps
