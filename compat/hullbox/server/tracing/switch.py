"""Turns traces on in one process, if the settings ask for them. If not, it imports and changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, distribution

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError

SERVICE_BY_ROLE = {"front": "hullbox-api", "api": "hullbox-api", "worker": "hullbox-worker"}
"""These roles send spans, under these service names. The relay only passes a trace's context on."""
_PACKAGES = ("opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http")


def require_packages(settings: Settings) -> None:
    """Raise `HostError` if the settings ask for traces and the extra is not installed."""
    for name in _PACKAGES if settings.tracing_endpoint else ():
        try:
            distribution(name)
        except PackageNotFoundError:
            raise HostError(
                f"The setting tracing_endpoint needs the package {name}. "
                "In Hullbox's clone, run `pip install '.[tracing]'`, or else remove the setting."
            ) from None


@contextmanager
def traced(settings: Settings, role: str) -> Iterator[None]:
    """Trace the requests that this process serves in the block.

    This starts a thread, so enter it after giving up root. Enter it before making the engine or any gRPC channel.
    """
    if settings.tracing_endpoint is None or role not in SERVICE_BY_ROLE:
        yield
        return
    from hullbox.server.tracing.export import exporting
    from hullbox.server.tracing.instrumentation import instrumented

    with (
        exporting(settings.tracing_endpoint, SERVICE_BY_ROLE[role], settings.tracing_sample_ratio) as tracer,
        instrumented(tracer, is_worker=role == "worker"),
    ):
        yield
