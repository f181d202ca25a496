"""Starts a temporary server for the benchmark, beside the operator's, and removes all that it leaves on the host."""

import fcntl
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from e2b import SandboxException

from hullbox.bench.target import TIMEOUT_SECONDS, Target
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import ENV_PREFIX, Settings
from hullbox.domain.errors import HostError
from hullbox.host import files, programs
from hullbox.worker.cleanup import release_host_resources

_DIRECTORY_PREFIX = "hullbox-bench-"
_MARKER_FILE = "made-by-hullbox-bench"
"""Only a directory that holds this file is ever deleted, whatever its name."""
_INHERITED_SETTINGS = (
    "cache_dir",
    "downloads_dir",
    "user",
    "vmm",
    "firecracker_path",
    "jailer_path",
    "qemu_path",
    "kernel_path",
)
_FIXED_SETTINGS = {
    "listen": "localhost:0",
    "egress_deny": "0.0.0.0/0",
    "preload_templates": "base",
    "memory_overcommit": 100,
}


@contextmanager
def scratch_server(settings: Settings, **changes: object) -> Iterator[tuple[Target, int]]:
    """Run a server with a new data directory, and yield it with its pid. `settings` are the operator's.

    The server has the default settings, apart from those that it inherits and from `changes`.
    """
    _remove_leftovers(settings.data_dir.parent)
    with tempfile.TemporaryDirectory(prefix=_DIRECTORY_PREFIX, dir=settings.data_dir.parent) as directory:
        layout = Layout(Path(directory, "data"))
        log_file = Path(directory, "log")
        Path(directory, _MARKER_FILE).touch()
        server = _start(settings, layout, log_file, changes)
        try:
            _wait_until_serving(server, log_file)
            url = Endpoint.model_validate_json(layout.endpoint_file.read_bytes()).local_url
            key = layout.key_file.read_text().strip()
            yield Target(url, key, settings.model_copy(update={"data_dir": layout.root})), server.pid
        except SandboxException as error:
            raise SandboxException(f"{error}\nThe server's log ended with:\n{log_file.read_text()[-3000:]}") from None
        finally:
            server.terminate()
            server.wait()
            release_host_resources(layout)


def _start(settings: Settings, layout: Layout, log_file: Path, changes: dict[str, object]) -> subprocess.Popen[bytes]:
    inherited = {name: getattr(settings, name) or "" for name in _INHERITED_SETTINGS}
    values = inherited | _FIXED_SETTINGS | changes | {"data_dir": layout.root}
    environment = {f"{ENV_PREFIX}{name.upper()}": str(value) for name, value in values.items()}
    environment |= {
        "HULLBOX_CONFIG": "/dev/null",
        "PATH": programs.search_path(),
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P"]
    command += ["-c", "from hullbox.cli.main import main; main()", "serve"]
    with log_file.open("w") as output:
        return subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)


def _wait_until_serving(server: subprocess.Popen[bytes], log_file: Path) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while "is serving" not in log_file.read_text():
        if server.poll() is not None or time.monotonic() > deadline:
            raise HostError(f"The benchmark's own server did not start:\n{log_file.read_text()[-2000:]}")
        time.sleep(0.1)


def _remove_leftovers(parent: Path) -> None:
    """Clean up after any benchmark that was killed. Its server has stopped, but its VMs are still running."""
    for marker in parent.glob(f"{_DIRECTORY_PREFIX}*/{_MARKER_FILE}"):
        directory = marker.parent
        layout = Layout(directory / "data")
        if directory.lstat().st_uid != os.geteuid() or not layout.format_file.exists():
            continue
        # If the lock is held, that benchmark is still running.
        with layout.lock_file.open("ab") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            release_host_resources(layout)
            files.remove_tree(directory)
