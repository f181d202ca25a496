"""The entry point of the supervisor's children.

A child reads its orders from standard input, and writes READY or the cause of its failure to standard
output. It exits at once when its input closes, since that means that the supervisor was killed.
Only the watchdog stays.
"""

import asyncio
import gc
import os
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import uvloop
from pydantic import BaseModel

from hullbox.cli.main import explain, quieten_grpc
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError, HullboxError, VmError
from hullbox.host import privileges
from hullbox.host.lease import LeaseFile
from hullbox.server import logs

READY = b"ready\n"


class ChildConfig(BaseModel):
    settings: dict[str, Any]
    endpoint: Endpoint
    first_key: tuple[str, str] = ("", "")
    """Its hash and its hint."""
    port: int
    listeners: list[int] = []
    metrics_listeners: list[int] = []
    tls_pem: str = ""
    """The front end's key and chain, or the gateway's authority, which the worker gets without its key."""
    membership: Membership | None = None
    lease_file: int = -1
    """This and `membership` are for a cluster's worker."""


def _worker(settings: Settings, orders: ChildConfig) -> AbstractAsyncContextManager[None]:
    from hullbox.worker.daemon import running

    return running(settings, orders.tls_pem, orders.membership.cluster_id if orders.membership else None)


def _gateway(settings: Settings, orders: ChildConfig) -> AbstractAsyncContextManager[None]:
    from hullbox.gateway.daemon import running
    from hullbox.gateway.proxy.upstream import UpstreamDialer

    outside = UpstreamDialer(settings)
    privileges.drop_root(settings.gateway_user, [Layout(settings.data_dir).gateway_state])
    return running(settings, outside, orders.endpoint, orders.port, orders.tls_pem, in_cluster=bool(orders.membership))


def _front(settings: Settings, orders: ChildConfig) -> AbstractAsyncContextManager[None]:
    from hullbox.e2b.rest.schemas import sandbox_env
    from hullbox.engine.local import LocalEngine
    from hullbox.host.certificates import server_context
    from hullbox.server.front_end import fronting

    tls = server_context(orders.tls_pem)
    privileges.drop_root(settings.user, Layout(settings.data_dir).service_folders)

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        async with LocalEngine.open(settings, sandbox_env) as engine:
            await engine.teams.accept_first_key(*orders.first_key)
            ports = (
                [socket.socket(fileno=one) for one in some] for some in (orders.listeners, orders.metrics_listeners)
            )
            async with fronting(engine, settings, orders.endpoint.domain, tls, *ports):
                try:
                    await engine.start()
                except VmError as error:
                    raise HostError(
                        f"{error}\nRun `hullbox doctor`. Check kernel_path if you set it, and on a slow host "
                        "raise HULLBOX_BOOT_TIMEOUT_SECONDS."
                    ) from None
                yield

    return running()


def _relay(settings: Settings, orders: ChildConfig) -> AbstractAsyncContextManager[None]:
    from hullbox.api.monitoring import probes
    from hullbox.relay.daemon import running
    from hullbox.relay.kubernetes import KubernetesNode
    from hullbox.rpc.mutual_tls import TlsCredentials
    from hullbox.web.server import serving

    assert settings.cluster_tls_dir
    assert orders.membership
    papers, number = TlsCredentials.read(settings.cluster_tls_dir), orders.membership.lease or 0
    node = KubernetesNode(settings.worker_name or os.uname().nodename) if settings.watch_node else None
    privileges.drop_root(settings.user, [])

    @asynccontextmanager
    async def relaying() -> AsyncIterator[None]:
        listeners = [socket.socket(fileno=one) for one in orders.metrics_listeners]
        async with (
            running(settings, papers, number, LeaseFile(orders.lease_file), node) as renewing,
            serving(probes(lambda: renewing.why_unready), listeners, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)),
        ):
            yield

    return relaying()


def _watch(settings: Settings, orders: ChildConfig) -> None:
    from hullbox.worker.vm.cgroups import Cgroups
    from hullbox.worker.watchdog import guard

    guard(LeaseFile(orders.lease_file), Cgroups(Layout(settings.data_dir).name), _say_ready)


def _say_ready() -> None:
    os.write(sys.stdout.fileno(), READY)


async def _run(role: AbstractAsyncContextManager[None]) -> None:
    gc.freeze()
    gc.enable()
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    loop.add_reader(sys.stdin.fileno(), os._exit, 1)
    with suppress(asyncio.CancelledError):
        async with role:
            _say_ready()
            await asyncio.Future()


def main() -> None:
    orders = ChildConfig.model_validate_json(sys.stdin.readline())
    settings = Settings(**orders.settings)
    logs.configure(settings, sys.argv[1])
    if sys.argv[1] == "watchdog":
        return _watch(settings, orders)
    quieten_grpc()
    gc.disable()  # Until the role's modules are imported. They live as long as we do, and need no looking through.
    # uvloop drops TLS data that it has buffered if the peer closes while reading is paused, which cuts downloads short.
    run = asyncio.run if sys.argv[1] == "gateway" else uvloop.run
    try:
        run(
            _run(
                {"worker": _worker, "gateway": _gateway, "front": _front, "relay": _relay}[sys.argv[1]](
                    settings, orders
                )
            )
        )
    except (HullboxError, OSError) as error:
        print(explain(error))
        sys.exit(1)
    return None


if __name__ == "__main__":
    main()
