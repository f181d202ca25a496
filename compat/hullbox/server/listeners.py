"""Binds a server's ports. This happens early, while the process is still root and before any slow work."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from hullbox.config.address import Address
from hullbox.config.endpoint import Endpoint
from hullbox.config.settings import Settings
from hullbox.web.serving import listener

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listeners:
    """Holds the listening sockets of a front end. An address such as `localhost` has one for each IP version."""

    api: Sequence[socket.socket]
    metrics: Sequence[socket.socket]

    @property
    def api_port(self) -> int:
        """Return the port that was really bound, which the kernel chooses if the setting says 0."""
        return _port_of(self.api)

    def endpoint(self, settings: Settings) -> Endpoint:
        """Return where clients find the server."""
        return Endpoint.of(replace(settings.address, port=self.api_port), settings.public_url)


@contextmanager
def bind_front_end(settings: Settings) -> Iterator[Listeners]:
    """Bind the API's port and the metrics port, and close them at the end."""
    with ExitStack() as undo:
        api = [undo.enter_context(bound) for bound in listener.bind(settings.address)]
        metrics = undo.enter_context(bind_metrics(settings))
        if settings.metrics_listen is not None:
            address = replace(Address.parse(settings.metrics_listen), port=_port_of(metrics))
            log.info("Metrics are at http://%s/metrics", address.local)
        yield Listeners(api=api, metrics=metrics)


@contextmanager
def bind_metrics(settings: Settings) -> Iterator[list[socket.socket]]:
    """Bind the port for metrics and health probes, and close it at the end. Yield no sockets if it is not set."""
    if settings.metrics_listen is None:
        yield []
        return
    with ExitStack() as undo:
        sockets = listener.bind(Address.parse(settings.metrics_listen), "the setting metrics_listen")
        yield [undo.enter_context(bound) for bound in sockets]


def descriptors_of(sockets: Sequence[socket.socket]) -> list[int]:
    return [bound.fileno() for bound in sockets]


def sockets_from(descriptors: Sequence[int]) -> list[socket.socket]:
    """Wrap the descriptors that a child has inherited from the supervisor."""
    return [socket.socket(fileno=descriptor) for descriptor in descriptors]


def _port_of(sockets: Sequence[socket.socket]) -> int:
    return int(sockets[0].getsockname()[1])
