"""What grows with the number of sandboxes. It runs a server of its own, so that yours gets no made-up records."""

import asyncio
import fcntl
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from e2b import Sandbox, SandboxException

from hullbox.bench.latency import echo
from hullbox.bench.results import Effort, Measurement, milliseconds
from hullbox.bench.target import PATIENCE_SECONDS, Target
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import ENV_PREFIX, Settings
from hullbox.domain.errors import HostError
from hullbox.domain.lifecycle import Cause, Downtime, State
from hullbox.domain.sandbox import new_sandbox_id
from hullbox.host import files, programs
from hullbox.host.linux import proc_field
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.sandboxes import SandboxStore
from hullbox.worker.cleanup import release_host_resources
from hullbox.worker.storage.filesystem import Storage

_PREFIX, _MARKER = "hullbox-bench-", "made-by-hullbox-bench"
_INHERITED = (
    "cache_dir",
    "downloads_dir",
    "user",
    "vmm",
    "firecracker_path",
    "jailer_path",
    "qemu_path",
    "kernel_path",
)
_OWN = {"listen": "localhost:0", "egress_deny": "0.0.0.0/0", "preload_templates": "base", "memory_overcommit": 100}


def scale(target: Target, effort: Effort) -> Iterator[Measurement]:
    assert target.settings
    with _own_server(target.settings) as (own, pid):
        yield _memory(own, pid, effort.running)
        few, many = effort.stored
        measures = [
            Measurement(
                f"stored-{verb.lower()}", f"{verb}, with {many:,} stored", baseline_title=f"the same with {few:,}"
            )
            for verb in ("Create", "Get", "List")
        ]
        for added, is_baseline in ((few, True), (many - few, False)):
            with own.create() as model:
                asyncio.run(_store_copies(own, model.sandbox_id, added))
            for _ in range(effort.rounds):
                for measure, taken in zip(measures, _round(own), strict=True):
                    (measure.baseline if is_baseline else measure.samples).append(taken)
        yield from measures


def _round(own: Target) -> tuple[float, float, float]:
    own.await_pool()
    listing = milliseconds(Sandbox.list(**own.options).next_items)
    began = time.perf_counter()
    with own.create() as sandbox:
        creating = (time.perf_counter() - began) * 1000
        sandbox.is_running()
        return creating, milliseconds(sandbox.get_info), listing


def _memory(own: Target, pid: int, count: int) -> Measurement:
    def anonymous_mib() -> float:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return sum(proc_field(f"{process}/status", "RssAnon") for process in (pid, *children)) / 1024

    with ExitStack() as made:
        echo(made.enter_context(own.create(from_pool=False)))
        own.await_pool()
        before = anonymous_mib()
        for _ in range(count - 1):
            echo(made.enter_context(own.create(from_pool=False)))
        each = (anonymous_mib() - before) / (count - 1)
    return Measurement("server-memory", f"Server memory for each idle sandbox, at {count}", "MiB", [each])


async def _store_copies(own: Target, model_id: str, count: int) -> None:
    """Suspended sandboxes, each with its record and an empty folder."""
    assert own.settings
    layout = Layout(own.settings.data_dir)
    store = SandboxStore(database := Sqlite(layout.database))
    try:
        model = await store.get(model_id)
        assert model
        for _ in range(count):
            copy = replace(
                model, id=new_sandbox_id(), state=State.SUSPENDED, downtime=Downtime(Cause.REQUEST, model.started_at)
            )
            (Storage(layout).suspended / copy.id).mkdir()
            await store.add(copy)
    finally:
        await database.close()


@contextmanager
def _own_server(settings: Settings) -> Iterator[tuple[Target, int]]:
    _reclaim(settings.data_dir.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=settings.data_dir.parent) as scratch:
        layout, log = Layout(Path(scratch, "data")), Path(scratch, "log")
        Path(scratch, _MARKER).touch()
        chosen = {name: getattr(settings, name) or "" for name in _INHERITED} | _OWN | {"data_dir": layout.root}
        env = {f"{ENV_PREFIX}{name.upper()}": str(value) for name, value in chosen.items()}
        env |= {
            "HULLBOX_CONFIG": "/dev/null",
            "PATH": programs.search_path(),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        }
        command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P"]
        command += ["-c", "from hullbox.cli.main import main; main()", "serve"]
        with log.open("w") as output:
            server = subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while "is serving" not in log.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise HostError(f"The benchmark's own server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            url = Endpoint.model_validate_json(layout.endpoint_file.read_bytes()).local_url
            own = settings.model_copy(update={"data_dir": layout.root})
            yield Target(url, layout.key_file.read_text().strip(), own), server.pid
        except SandboxException as error:
            raise SandboxException(f"{error}\nThe server's log ended with:\n{log.read_text()[-3000:]}") from None
        finally:
            server.terminate()
            server.wait()
            release_host_resources(layout)


def _reclaim(parent: Path) -> None:
    """What a benchmark that was killed has left. Its server has stopped, and its VMs have not."""
    for marker in parent.glob(f"{_PREFIX}*/{_MARKER}"):
        layout = Layout((scratch := marker.parent) / "data")
        if scratch.lstat().st_uid != os.geteuid() or not layout.format_file.exists():
            continue
        with layout.lock_file.open("ab") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            release_host_resources(layout)
            files.remove_tree(scratch)
