"""Reads the metrics that describe this process and the whole installation."""

from collections.abc import Callable, Mapping
from datetime import datetime
from importlib.metadata import version

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from hullbox.engine.engine import Engine
from hullbox.engine.pools.keys import key_of

Certificates = Callable[[], Mapping[str, datetime | None]]
"""Such a function returns when each certificate in use expires, if that is known, by the value for its label."""

_READY = ("hullbox_ready", "Whether sandboxes can be created")


def process(engine: Engine, certificates: Certificates) -> list[Metric]:
    """Return what this process knows without asking anyone."""
    info = GaugeMetricFamily("hullbox_info", "The release of Hullbox", labels=["version"])
    info.add_metric([version("hullbox")], 1)
    takes = CounterMetricFamily("hullbox_pool_takes", "Creates that looked for a warm VM", labels=["result"])
    takes.add_metric(["hit"], engine.pools.hits)
    takes.add_metric(["miss"], engine.pools.misses)
    expiry = GaugeMetricFamily(
        "hullbox_certificate_expiry_timestamp_seconds", "When a certificate in use expires", labels=["certificate"]
    )
    for name, expires_at in certificates().items():
        if expires_at:
            expiry.add_metric([name], expires_at.timestamp())
    return [info, takes, expiry]


async def ready(engine: Engine) -> list[Metric]:
    return [GaugeMetricFamily(*_READY, value=not await engine.why_unhealthy())]


def not_ready() -> list[Metric]:
    return [GaugeMetricFamily(*_READY, value=0)]


async def sandboxes(engine: Engine) -> list[Metric]:
    counts = GaugeMetricFamily("hullbox_sandboxes", "Sandboxes that exist", labels=["team", "state"])
    for team, state, count in await engine.count_by_team_and_state():
        counts.add_metric([team, state], count)
    return [counts]


async def pools(engine: Engine) -> list[Metric]:
    # If two pools have the same labels, only the last is shown, since a scrape must not repeat a series.
    pools_by_labels = {key_of(pool.source): pool for pool in await engine.pools.all()}
    warm = GaugeMetricFamily("hullbox_pool_ready", "Warm VMs that are ready", labels=["template_id", "tag"])
    target = GaugeMetricFamily("hullbox_pool_target", "Warm VMs that are wanted", labels=["template_id", "tag"])
    for labels, pool in pools_by_labels.items():
        warm.add_metric(labels, pool.ready)
        target.add_metric(labels, pool.sizer.target)
    return [warm, target]


async def backups(engine: Engine) -> list[Metric]:
    at = await engine.backups.last_success_at()
    help_text = "When the last backup succeeded, or 0 if none has"
    return [GaugeMetricFamily("hullbox_last_backup_timestamp_seconds", help_text, value=at.timestamp() if at else 0)]
