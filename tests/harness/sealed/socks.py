"""Runs a real SOCKS5 server, microsocks, among the test hosts. socat puts TLS in front of it."""

import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.harness.sealed.world import BARE
from tests.harness.waiting import wait_until

NAME, PORT, TLS_PORT = "socks.test", 1080, 1443
USER, PASSWORD = "agent", "c4nary-of-the-proxy"


class SocksServer:
    """The proxy at `BARE`, whose name is `NAME`."""

    def __init__(self, process, log):
        self._process = process
        self._log = log

    def destinations(self):
        """List the connections that it has made, each as `HOST:PORT` in the form that it was asked for."""
        return re.findall(r"connected to (\S+)", self._log.read_text())

    def stop(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def running(world, scratch):
    log, pem = scratch / "socks.log", scratch / "socks.pem"
    pem.write_text(world.certificate(NAME))
    world.names[NAME] = BARE
    microsocks = ["microsocks", "-i", BARE, "-p", str(PORT), "-u", USER, "-P", PASSWORD]
    socat = ["socat", f"OPENSSL-LISTEN:{TLS_PORT},bind={BARE},cert={pem},verify=0,fork,reuseaddr", f"TCP:{BARE}:{PORT}"]
    with ExitStack() as undo:
        output = undo.enter_context(log.open("w"))
        with world.outside.entered():
            processes = [undo.enter_context(_process(command, output)) for command in (microsocks, socat)]
            wait_until(lambda: _is_listening(PORT) and _is_listening(TLS_PORT), "the proxy listens")
        yield SocksServer(processes[0], log)


@contextmanager
def _process(command, output):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((BARE, port)) == 0
