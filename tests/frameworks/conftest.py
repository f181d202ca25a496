"""The frameworks and their server run in the sealed network, so they can reach nothing but each other."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.frameworks import environments
from tests.harness.sealed.server import SealedServer
from tests.harness.sealed.world import World

_PROGRAMS = Path(__file__).with_name("programs")
_NO_TELEMETRY = {
    "HARBOR_TELEMETRY": "off",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
_RUN_TIMEOUT_SECONDS = 540


class Framework:
    """Runs the commands of one installed framework, as a user who has run `hullbox env` would."""

    def __init__(self, name, server, folder):
        self.folder = folder
        """The working and home directory. It starts with a copy of the framework's folder in `programs`."""
        self._server = server
        self._bin = environments.prepare(name)
        shutil.copytree(_PROGRAMS / name, folder, dirs_exist_ok=True)

    def run(self, command, *arguments):
        """Return the command's standard output. The command must succeed."""
        own = {"PATH": f"{self._bin}:/usr/bin:/bin", "HOME": str(self.folder), "LANG": "C.UTF-8"}
        with self._server.world.host.entered():
            process = subprocess.Popen(
                [self._bin / command, *map(str, arguments)],
                cwd=self.folder,
                env=self._server.env | _NO_TELEMETRY | own,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        with process:
            try:
                output, errors = process.communicate(timeout=_RUN_TIMEOUT_SECONDS)
            finally:
                process.kill()
        assert process.returncode == 0, output + errors
        return output


@pytest.fixture(scope="package")
def _sealed_server(new_data_dir, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"))
    server = SealedServer(new_data_dir(), world)
    try:
        with world.host.entered():
            server.start()
        yield server
    finally:
        server.stop()
        world.close()


@pytest.fixture
def framework(request, _sealed_server, tmp_path):
    """The framework that the test's module names in FRAMEWORK. It is installed from outside the sealed network."""
    return Framework(request.module.FRAMEWORK, _sealed_server, tmp_path)


@pytest.fixture
def server(_sealed_server, framework):
    """The test runs on this server's host. It comes after `framework`, whose install needs the real network."""
    _sealed_server.world.reset()
    with _sealed_server.world.host.entered():
        yield _sealed_server
        _sealed_server.api("PATCH /teams/default", quota={"running_sandboxes": None})
        _sealed_server.kill_sandboxes()
    assert "Traceback" not in _sealed_server.log
