"""A real PostgreSQL on a port of its own."""

import shutil
import signal
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

from tests.harness.waiting import PATIENCE_SECONDS, wait_until

PASSWORD = "p4ss-w0rd"
_AS_NOBODY = [shutil.which("setpriv"), "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--pdeathsig", "QUIT"]


class PostgresServer:
    def __init__(self, host="127.0.0.1"):
        self._host = host
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self._folder, self._names = Path(tempfile.mkdtemp(prefix="hullbox-postgres-", dir="/var/tmp")), count()
        with socket.create_server((host, 0)) as probe:
            self.port = probe.getsockname()[1]
        (self._folder / "password").write_text(PASSWORD)
        shutil.chown(self._folder, "nobody")
        self._run(
            "initdb", "-D", "data", "-U", "hullbox", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "-N"
        )
        with (self._folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")
        self.start()

    def start(self):
        options = ["-D", "data", "-p", str(self.port), "-h", self._host, "-k", ""]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [*_AS_NOBODY, self._programs / "postgres", *options], cwd=self._folder, stderr=log
            )
        wait_until(
            lambda: self._run("pg_isready", "-h", self._host, "-p", str(self.port), check=False) == 0, "it is up"
        )

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(PATIENCE_SECONDS)

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

    def new_database(self):
        """Returns its URL."""
        server, name = f"postgresql://hullbox:{PASSWORD}@{self._host}:{self.port}", f"test{next(self._names)}"
        self._run("psql", f"{server}/postgres", "-c", f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments, check=True):
        command = [*_AS_NOBODY, self._programs / program, *arguments]
        return subprocess.run(command, cwd=self._folder, stdout=subprocess.DEVNULL, check=check, env={}).returncode
