"""The main calls, through the stock SDK."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    InvalidArgumentException,
    Sandbox,
    SandboxNotFoundException,
    SandboxQuery,
    TimeoutException,
)

from tests.harness.waiting import wait_until
from tests.harness.work import assert_tls_ports_work


def test_create_get_list_connect_and_kill(server):
    sandbox = Sandbox.create(timeout=500, metadata={"a b": "x&y=é/"}, envs={"WHO": "sandbox"})
    info = sandbox.get_info()
    assert (info.template_id, info.cpu_count, info.memory_mb, info.state) == ("base", 2, 512, "running")
    assert info.end_at - info.started_at == timedelta(seconds=500)
    assert [s.sandbox_id for s in Sandbox.list(SandboxQuery(metadata=info.metadata)).next_items()] == [info.sandbox_id]
    assert Sandbox.list(SandboxQuery(metadata={"a b": "other"})).next_items() == []

    again = Sandbox.connect(sandbox.sandbox_id, timeout=10)
    assert again.commands.run("echo $WHO $E2B_SANDBOX_ID").stdout == f"sandbox {sandbox.sandbox_id}\n"
    assert sandbox.get_info().end_at == info.end_at

    assert (sandbox.kill(), sandbox.kill()) == (True, False)
    assert not sandbox.is_running()
    assert not again.is_running()
    with pytest.raises(SandboxNotFoundException):
        sandbox.get_info()


def test_a_timeout_can_be_lengthened_and_shortened_and_ends_the_sandbox(sandbox):
    sandbox.set_timeout(5000)
    assert sandbox.get_info().end_at > datetime.now(UTC) + timedelta(seconds=4000)
    sandbox.set_timeout(1)
    wait_until(lambda: not sandbox.is_running(), "it has expired")


@pytest.mark.parametrize(
    "end", [lambda sandbox: sandbox.kill(), lambda sandbox: sandbox.set_timeout(1)], ids=["kill", "timeout"]
)
def test_the_end_of_a_sandbox_ends_a_running_command(sandbox, end):
    command = sandbox.commands.run("sleep 600", background=True, timeout=0)
    end(sandbox)
    with pytest.raises(TimeoutException, match=r"was not found.*sandbox was killed or reached its end of life"):
        command.wait()


def test_output_streams_while_the_command_runs(shared_sandbox):
    result = shared_sandbox.commands.run(
        "echo first; until [ -e /tmp/go ]; do sleep 0.1; done; echo second >/dev/stderr",
        on_stdout=lambda text: shared_sandbox.files.write("/tmp/go", text),
    )
    assert (result.stdout, result.stderr, result.exit_code) == ("first\n", "second\n", 0)


def test_exit_code_env_cwd_and_user(shared_sandbox):
    with pytest.raises(CommandExitException) as failure:
        shared_sandbox.commands.run("echo $A $PWD $USER $(id -u); exit 7", envs={"A": "é"}, cwd="/etc", user="root")
    assert (failure.value.stdout, failure.value.exit_code, failure.value.error) == (
        "é /etc root 0\n",
        7,
        "exit status 7",
    )
    with pytest.raises(InvalidArgumentException, match="cwd '/nowhere' does not exist"):
        shared_sandbox.commands.run("true", cwd="/nowhere")
    with pytest.raises(AuthenticationException, match="invalid username: 'stranger'"):
        shared_sandbox.commands.run("true", user="stranger")


def test_a_deadline_kills_the_command(shared_sandbox):
    with pytest.raises(TimeoutException):
        shared_sandbox.commands.run("exec sleep 987", timeout=2)
    assert shared_sandbox.commands.run("pgrep -cx sleep || true").stdout == "0\n"


def test_files_round_trip(shared_sandbox):
    content = os.urandom(3_000_000)
    assert shared_sandbox.files.write("new/folder/blob", content).path == "/home/user/new/folder/blob"
    assert shared_sandbox.files.read("~/new/folder/blob", format="bytes") == content
    assert shared_sandbox.commands.run("stat -c '%U %a' new new/folder/blob").stdout == "user 755\nuser 644\n"
    with pytest.raises(FileNotFoundException):
        shared_sandbox.files.read("missing")
    with pytest.raises(InvalidArgumentException, match="is a directory"):
        shared_sandbox.files.read("new")


def test_a_port_that_speaks_tls_is_reached(server):
    assert_tls_ports_work(server)


def test_metrics_and_the_process_log_are_kept_through_a_pause_and_a_boot(server, sandbox):
    def process_log():
        entries = server.request("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs").json()["logs"]
        return [entry for entry in entries if entry["message"].startswith("Process")]

    sandbox.commands.run("true")
    samples = sandbox.get_metrics()
    log = process_log()
    assert samples
    assert log

    server.native(sandbox.sandbox_id, "suspend", memory=False)
    assert sandbox.get_metrics()[: len(samples)] == samples
    assert process_log()[: len(log)] == log
    assert server.state(sandbox.sandbox_id) == "suspended"

    stored = sandbox.get_metrics()
    server.native(sandbox.sandbox_id, "wake")
    after_boot = sandbox.get_metrics()
    assert after_boot[: len(stored)] == stored
    assert len(after_boot) > len(stored)
