"""Measures what grows with the number of sandboxes.

It writes made-up records to the database, so it runs on a scratch server and never on the operator's.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from e2b import Sandbox

from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.sandboxes.latency import echo
from hullbox.bench.server.scratch_server import scratch_server
from hullbox.bench.target import Target
from hullbox.config.layout import Layout
from hullbox.domain.sandboxes.lifecycle import Cause, Downtime, State
from hullbox.domain.sandboxes.sandbox import new_sandbox_id
from hullbox.host.linux import proc_field
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.sandboxes import SandboxStore
from hullbox.worker.storage.filesystem import Storage

_REQUESTS = ("Create", "Get", "List")


def measure_scale(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Measure the server's memory for each running sandbox, and its requests with few and with many suspended ones."""
    assert target.settings
    with scratch_server(target.settings) as (server, pid):
        yield _memory_per_sandbox(server, pid, sizes.running)

        _add_suspended_sandboxes(server, sizes.few_stored)
        rounds_with_few = [_time_requests(server) for _ in range(sizes.rounds)]
        _add_suspended_sandboxes(server, sizes.many_stored - sizes.few_stored)
        rounds_with_many = [_time_requests(server) for _ in range(sizes.rounds)]
        for request in _REQUESTS:
            yield Measurement(
                f"stored-{request.lower()}",
                f"{request}, with {sizes.many_stored:,} stored",
                samples=[times[request] for times in rounds_with_many],
                baseline_title=f"the same with {sizes.few_stored:,}",
                baseline=[times[request] for times in rounds_with_few],
            )


def _time_requests(server: Target) -> dict[str, float]:
    """Time each of `_REQUESTS` once, in milliseconds."""
    server.wait_for_full_pool()
    list_ms = time_ms(Sandbox.list(**server.sdk_options).next_items)
    started_at = time.perf_counter()
    with server.create() as sandbox:
        create_ms = (time.perf_counter() - started_at) * 1000
        sandbox.is_running()
        return {"Create": create_ms, "Get": time_ms(sandbox.get_info), "List": list_ms}


def _memory_per_sandbox(server: Target, pid: int, count: int) -> Measurement:
    with ExitStack() as cleanup:
        # The first sandbox is not counted, since it also makes the server load code and fill caches.
        echo(cleanup.enter_context(server.create(from_pool=False)))
        server.wait_for_full_pool()
        before_mib = _anonymous_memory_mib(pid)
        for _ in range(count - 1):
            echo(cleanup.enter_context(server.create(from_pool=False)))
        each_mib = (_anonymous_memory_mib(pid) - before_mib) / (count - 1)
    return Measurement("server-memory", f"Server memory for each idle sandbox, at {count}", "MiB", [each_mib])


def _anonymous_memory_mib(supervisor_pid: int) -> float:
    """Add up the memory of the supervisor and its own children."""
    children = Path(f"/proc/{supervisor_pid}/task/{supervisor_pid}/children").read_text().split()
    return sum(proc_field(f"{pid}/status", "RssAnon") for pid in (supervisor_pid, *children)) / 1024


def _add_suspended_sandboxes(server: Target, count: int) -> None:
    assert server.settings
    with server.create() as model:
        asyncio.run(_store_copies(Layout(server.settings.data_dir), model.sandbox_id, count))


async def _store_copies(layout: Layout, model_id: str, count: int) -> None:
    """Store suspended copies of a real sandbox's record. Each gets an empty directory in place of a snapshot."""
    database = Sqlite(layout.database)
    store = SandboxStore(database)
    try:
        model = await store.get(model_id)
        assert model
        downtime = Downtime(Cause.REQUEST, model.started_at)
        for _ in range(count):
            copy = replace(model, id=new_sandbox_id(), state=State.SUSPENDED, downtime=downtime)
            (Storage(layout).suspended / copy.id).mkdir()
            await store.add(copy)
    finally:
        await database.close()
