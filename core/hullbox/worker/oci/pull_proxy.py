"""Runs `hullbox.gateway.image_pull_proxy`, which is a pull's only way out and checks every address."""

import asyncio
import json
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from ipaddress import ip_address
from typing import IO
from urllib.parse import urlsplit

from hullbox.config.endpoint import is_ip_address
from hullbox.config.settings import Settings
from hullbox.worker.oci.confinement import Confinement

_PROXY_HOST = "127.72.0.1"


class PullProxy:
    """Tells confined programs how to use a running proxy, and reports what it has refused them."""

    def __init__(self, port: int, refusals: IO[str]) -> None:
        url = f"http://{_PROXY_HOST}:{port}"
        self.env = {"http_proxy": url, "https_proxy": url}
        self._refusals = refusals

    def take_first_refusal(self) -> str:
        """Return the reason for the first refusal since the last call, or an empty string."""
        self._refusals.seek(0)
        first_refusal = self._refusals.readline().strip()
        self._refusals.seek(0)
        self._refusals.truncate()
        return first_refusal


@asynccontextmanager
async def run_pull_proxy(settings: Settings, confinement: Confinement) -> AsyncIterator[PullProxy]:
    """Run the proxy during the block. Its listeners are inside the confinement's network, and its process outside."""
    with ExitStack() as undo:
        loopback_registries = _loopback_registries(settings)
        with confinement.namespace.entered():
            proxy_listener = undo.enter_context(socket.create_server((_PROXY_HOST, 0)))
            # A listener with no target speaks the protocol of HTTP proxies. Any other leads straight to its registry.
            targets_by_descriptor = {proxy_listener.fileno(): ""}
            for address, registry in loopback_registries.items():
                listener = undo.enter_context(socket.create_server(address))
                targets_by_descriptor[listener.fileno()] = registry

        refusals = undo.enter_context((confinement.directory / "refusals").open("x+", errors="replace"))
        process = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-P", "-m", "hullbox.gateway.image_pull_proxy"],
            stdin=subprocess.PIPE,
            stdout=refusals,
            pass_fds=list(targets_by_descriptor),
            cwd="/",
            start_new_session=True,
        )
        assert process.stdin
        try:
            configuration = json.dumps([settings.model_dump(mode="json"), targets_by_descriptor])
            process.stdin.write(configuration.encode() + b"\n")
            process.stdin.flush()
            _, port = proxy_listener.getsockname()
            yield PullProxy(port, refusals)
        finally:
            process.kill()
            await asyncio.to_thread(process.communicate)


def _loopback_registries(settings: Settings) -> dict[tuple[str, int], str]:
    """Return the allowed registries that are on loopback, by the address at which skopeo will dial each.

    Programs written in Go use no proxy for loopback, so each of these needs a listener of its own.
    """
    registries = {}
    for url in map(urlsplit, settings.registry_allow):
        host = url.hostname or ""
        if host == "localhost":
            host = "127.0.0.1"
        if is_ip_address(host) and ip_address(host).is_loopback:
            registries[host, url.port or 0] = url.netloc
    return registries
