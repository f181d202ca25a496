"""Runs a real PostgreSQL for tests, and a proxy in front of it that counts round trips and can fall silent."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from tests.harness.waiting import PATIENCE_SECONDS, wait_until

PASSWORD = "p4ss-w0rd"


class PostgresServer:
    """Runs PostgreSQL on a free port, with its data in a temporary directory, until `close`.

    PostgreSQL refuses to run as root, so for root it runs as `nobody`. It also ends with the thread that started it,
    so that a test run which is killed leaves nothing running.
    """

    def __init__(self, host="127.0.0.1", *, fsync=False):
        """Only a benchmark needs `fsync`. Without it, commits still survive `crash`, though not a power cut."""
        self._host = host
        self._fsync = "on" if fsync else "off"
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self._directory = Path(tempfile.mkdtemp(prefix="hullbox-postgres-", dir="/var/tmp"))
        self._database_numbers = count()
        with socket.create_server((host, 0)) as probe:
            self.port = probe.getsockname()[1]
        self._launcher = [shutil.which("setpriv"), "--pdeathsig", "QUIT"]
        if os.geteuid() == 0:
            self._launcher += ["--reuid=nobody", "--regid=nogroup", "--clear-groups"]
            shutil.chown(self._directory, "nobody")
        self._create_data_directory()
        self.start()

    def start(self):
        """Start the server, or start it again after `crash`, and return once it accepts connections."""
        options = ["-D", "data", "-p", str(self.port), "-h", self._host, "-k", "", "-c", f"fsync={self._fsync}"]
        with (self._directory / "log").open("a") as log:
            command = [*self._launcher, self._programs / "postgres", *options]
            self._process = subprocess.Popen(command, cwd=self._directory, stderr=log)
        wait_until(self._is_ready, "PostgreSQL is up")

    def crash(self):
        """Stop the server at once, without a clean shutdown."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(PATIENCE_SECONDS)

    def close(self):
        self.crash()
        shutil.rmtree(self._directory)

    def new_database(self):
        """Create an empty database, and return its URL."""
        server_url = f"postgresql://hullbox:{PASSWORD}@{self._host}:{self.port}"
        name = f"test{next(self._database_numbers)}"
        self._run("psql", f"{server_url}/postgres", "-c", f"CREATE DATABASE {name}")
        return f"{server_url}/{name}"

    def _create_data_directory(self):
        (self._directory / "password").write_text(PASSWORD)
        options = ["--username=hullbox", "--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-sync"]
        self._run("initdb", "--pgdata=data", *options)
        with (self._directory / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")

    def _is_ready(self):
        return self._run("pg_isready", "-h", self._host, "-p", str(self.port), check=False) == 0

    def _run(self, program, *arguments, check=True):
        command = [*self._launcher, self._programs / program, *arguments]
        return subprocess.run(command, cwd=self._directory, stdout=subprocess.DEVNULL, check=check, env={}).returncode


class PostgresProxy:
    """Passes connections on to a test's database. Enter it with `async with`, and then connect to its `url`."""

    def __init__(self, database_url):
        self._database = urlsplit(database_url)
        self._handlers = []
        self.is_silent = False
        """While this is true, every byte is dropped and nothing is closed, as when the database's host has vanished."""
        self.round_trips = 0
        """This counts the times that a client has sent something and the database has answered."""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._database._replace(netloc=f"hullbox:{PASSWORD}@127.0.0.1:{port}").geturl()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    def _handle(self, client_reader, client_writer):
        self._handlers.append(asyncio.create_task(self._connect(client_reader, client_writer)))

    async def _connect(self, client_reader, client_writer):
        client_spoke_last = False

        async def copy(reader, writer, *, is_from_client):
            nonlocal client_spoke_last
            with suppress(OSError):
                while data := await reader.read(65536):
                    if self.is_silent:
                        continue
                    if client_spoke_last and not is_from_client:
                        self.round_trips += 1
                    client_spoke_last = is_from_client
                    writer.write(data)
            writer.close()

        try:
            server_reader, server_writer = await asyncio.open_connection(self._database.hostname, self._database.port)
            try:
                await asyncio.gather(
                    copy(client_reader, server_writer, is_from_client=True),
                    copy(server_reader, client_writer, is_from_client=False),
                )
            finally:
                server_writer.close()
        finally:
            client_writer.close()
