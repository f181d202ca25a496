"""Adds up the metrics of a machine's front-end processes, so that Prometheus sees one process."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.samples import Sample

_SUFFIXES_OF_DATES = ("_created", "_start_time_seconds")


def add_up(metrics: Iterable[Metric]) -> list[Metric]:
    """Return one metric for each name, with each series' sum. A series that is a date has its earliest value."""
    totals: dict[str, Metric] = {}
    positions: dict[tuple[str, frozenset[tuple[str, str]]], int] = {}
    for metric in metrics:
        if metric.name not in totals:
            totals[metric.name] = Metric(metric.name, metric.documentation, metric.type)
        samples = totals[metric.name].samples
        for sample in metric.samples:
            position = positions.setdefault((sample.name, frozenset(sample.labels.items())), len(samples))
            if position == len(samples):
                samples.append(sample)
            else:
                samples[position] = _combined(samples[position], sample)
    return list(totals.values())


def _combined(first: Sample, second: Sample) -> Sample:
    is_date = first.name.endswith(_SUFFIXES_OF_DATES)
    return first._replace(value=min(first.value, second.value) if is_date else first.value + second.value)
