"""The supervisor starts, restarts and stops its children. A small script stands in for each child's role."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hullbox.config.endpoint import Endpoint
from hullbox.domain.errors import HostError
from hullbox.server.children import supervisor
from hullbox.server.children.front_ends import FrontEnds
from hullbox.server.children.protocol import ChildConfig
from hullbox.server.children.supervisor import ChildProcess, supervise

CHILD = """#!/bin/bash
role=${!#}
read -r config
cd "$(dirname "$0")"
echo "$*" >$role.arguments
env >$role.environment
if [ -e $role.refuses ]; then rm $role.refuses; echo "The $role cannot start."; exit 1; fi
trap 'echo $role >>stopped; exit 0' TERM
echo $$ >>$role.pids
while [[ -e $role.is_slow && $config != *'"number":0,'* ]]; do read -r -t 0.01; done
echo ready
[ ! -e $role.dies ] || exit 3
while read -r -t 0.01 || [ $? -gt 128 ]; do :; done
"""
SIGNALLED_TWICE = """
import asyncio, contextlib, signal, uvloop
from hullbox.server import child

@contextlib.asynccontextmanager
async def service():
    signal.raise_signal(signal.SIGTERM)
    try:
        yield
    finally:
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(0.01)
        print("stopped")

uvloop.run(child._run_until_terminated(service(), "front"))
signal.raise_signal(signal.SIGTERM)
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The directory in which the children record what happens to them."""
    program = tmp_path / "child"
    program.write_text(CHILD)
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
    monkeypatch.setattr(supervisor, "_RESTART_DELAYS_SECONDS", (0,))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield tmp_path
    for number, handler in handlers.items():
        signal.signal(number, handler)


def children(*roles):
    endpoint = Endpoint(url="http://localhost:1", local_url="http://localhost:1", domain="localhost")
    config = ChildConfig(settings={"shutdown_grace_seconds": 0}, endpoint=endpoint, port=1, certificate_file=2)
    return [FrontEnds(config, 3) if role == "three fronts" else ChildProcess(role, config) for role in roles]


def restart_counts():
    return Path(sys.executable).with_name("restarts.json")


def words(path):
    return path.read_text().split() if path.exists() else []


def supervise_during(scenario, *roles):
    """Supervise these roles, run the scenario once they are ready, and then stop them as SIGTERM does."""

    async def run():
        ready = asyncio.Event()
        supervision = asyncio.create_task(supervise(children(*roles), ready.set, restart_counts()))
        async with asyncio.timeout(20):
            await ready.wait()
            try:
                await scenario()
            finally:
                signal.raise_signal(signal.SIGTERM)
                await supervision

    asyncio.run(run())


async def nothing():
    pass


def test_a_signal_stops_the_children_in_reverse_order(directory):
    supervise_during(nothing, "worker", "gateway", "front")
    assert words(directory / "stopped") == ["front", "gateway", "worker"]


def test_a_child_is_started_by_a_command_line_that_ends_with_its_role(directory):
    supervise_during(nothing, "gateway")
    assert words(directory / "gateway.arguments") == ["-P", "-m", "hullbox.server.child", "gateway"]


def test_no_child_inherits_the_database_url_and_only_the_worker_inherits_the_bucket_keys(directory, monkeypatch):
    monkeypatch.setenv("HULLBOX_DATABASE_URL", "database-secret")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "bucket-secret")
    supervise_during(nothing, "worker", "front")
    worker = (directory / "worker.environment").read_text()
    front = (directory / "front.environment").read_text()
    assert "bucket-secret" in worker
    assert "bucket-secret" not in front
    assert "database-secret" not in worker + front


def test_no_child_inherits_the_collectors_token_while_traces_are_off(directory, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "collector-secret")
    supervise_during(nothing, "worker")
    assert "collector-secret" not in (directory / "worker.environment").read_text()


def test_a_child_that_dies_is_restarted_until_it_starts(directory, caplog):
    async def kill_the_gateway():
        (directory / "gateway.refuses").touch()
        os.kill(int(words(directory / "gateway.pids")[0]), signal.SIGKILL)
        while len(words(directory / "gateway.pids")) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    supervise_during(kill_the_gateway, "worker", "gateway")
    assert caplog.messages == ["The gateway process exited with status -9. Restarting it.", "The gateway cannot start."]
    assert len(words(directory / "worker.pids")) == 1


@pytest.mark.parametrize(("stable_seconds", "delays"), [(60, ["0.01", "0.02", "0.02"]), (0, [])])
def test_only_a_child_that_dies_at_once_is_restarted_more_and_more_slowly(
    directory, monkeypatch, caplog, stable_seconds, delays
):
    async def wait_for_five_starts():
        while len(words(directory / "gateway.pids")) < 5:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    monkeypatch.setattr(supervisor, "_RESTART_DELAYS_SECONDS", (0, 0.01, 0.02))
    monkeypatch.setattr(supervisor, "_STABLE_SECONDS", stable_seconds)
    (directory / "gateway.dies").touch()
    supervise_during(wait_for_five_starts, "gateway")
    assert re.findall(r"The next attempt is in (\S+) s", caplog.text)[:3] == delays


def test_a_child_that_fails_at_the_first_start_stops_the_server_with_its_reason(directory):
    (directory / "front.refuses").touch()
    with pytest.raises(HostError, match=r"^The front cannot start\.$"):
        asyncio.run(supervise(children("worker", "front"), pytest.fail, restart_counts()))
    assert not any(os.path.exists(f"/proc/{pid}") for pid in words(directory / "worker.pids"))


def test_when_one_front_end_dies_all_are_replaced_and_that_counts_once(directory):
    async def kill_one():
        os.kill(int(words(directory / "front.pids")[1]), signal.SIGKILL)
        while len(words(directory / "front.pids")) < 6:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert [os.path.exists(f"/proc/{pid}") for pid in words(directory / "front.pids")] == [False] * 3 + [True] * 3

    descriptors = os.listdir("/proc/self/fd")
    supervise_during(kill_one, "worker", "three fronts")
    assert json.loads(restart_counts().read_text()) == {"worker": 0, "front": 1}
    assert words(directory / "stopped") == ["front", "front", "front", "worker"]
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)


def test_when_one_front_end_stops_in_order_the_others_do_too(directory):
    async def stop_one():
        os.kill(int(words(directory / "front.pids")[1]), signal.SIGTERM)
        while len(words(directory / "front.pids")) < 6:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert words(directory / "stopped") == ["front"] * 3

    supervise_during(stop_one, "three fronts")


def test_a_second_signal_does_not_interrupt_a_front_end_that_is_stopping():
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "w"):
        ended = subprocess.run([sys.executable, "-c", SIGNALLED_TWICE], stdin=stdin, capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout.split()) == (0, [b"ready", b"stopped"])


def test_a_front_end_that_fails_at_its_start_leaves_no_other_running(directory):
    (directory / "front.refuses").touch()
    with pytest.raises(HostError, match=r"^The front cannot start\.$"):
        asyncio.run(supervise(children("three fronts"), pytest.fail, restart_counts()))
    assert not any(os.path.exists(f"/proc/{pid}") for pid in words(directory / "front.pids"))


def test_a_first_front_end_that_dies_while_the_others_start_is_noticed(directory):
    (directory / "front.is_slow").touch()
    (directory / "front.dies").touch()
    supervision = supervise(children("three fronts"), pytest.fail, restart_counts())
    with pytest.raises(HostError, match="exited with status 3 while the others started"):
        asyncio.run(asyncio.wait_for(supervision, 20))
    assert not any(os.path.exists(f"/proc/{pid}") for pid in words(directory / "front.pids"))


def test_a_bug_in_supervising_a_child_is_logged_and_stops_the_server(directory, monkeypatch, caplog):
    async def fail(child, on_exit):
        raise RuntimeError("a bug")

    monkeypatch.setattr(ChildProcess, "keep_running", fail)
    with pytest.raises(RuntimeError, match="a bug"):
        asyncio.run(supervise(children("worker"), lambda: None, restart_counts()))
    assert [str(record.exc_info[1]) for record in caplog.records] == ["a bug"]
    assert words(directory / "stopped") == ["worker"]
