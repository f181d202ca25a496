"""Commands, and their events."""

import base64
import signal
from contextlib import suppress

import httpx
import pytest

from tests.harness.contract import following
from tests.harness.waiting import wait_until
from tests.harness.work import sh

SUCCESS = ("exit", "exit", {"code": 0, "signal": None, "timed_out": False})


def start(server, sandbox, command, **fields):
    path = f"/sandboxes/{sandbox.sandbox_id}/commands"
    return f"/v1{path}/{server.api(f'POST {path}', 201, command=command, **fields)['id']}"


def read(server, path, **options):
    with following(server, f"{path}/events", **options) as events:
        return list(events)


def text(events, name="stdout"):
    return "".join(data["data"] for _, kind, data in events if kind == name)


@pytest.mark.lab
def test_a_command_runs_once_and_is_read_from_any_point(server, shared_sandbox):
    script, once = r"echo ran >>count; echo $A $PWD; sleep 0.2; printf '\377\n' >&2; exit 3", {"Idempotency-Key": "k"}
    path, again = (start(server, shared_sandbox, script, env={"A": "é"}, cwd="/tmp", headers=once) for _ in range(2))
    end = ("exit", "exit", {"code": 3, "signal": None, "timed_out": False})
    assert read(server, path) == [("1", "stdout", {"data": "é /tmp\n"}), ("2", "stderr", {"data": "\ufffd\n"}), end]
    assert read(server, again, last_id="1", encoding="base64") == [("2", "stderr", {"data": "/wo="}), end]
    assert server.request("GET", f"{path}/events", headers={"Last-Event-ID": "exit"}).status_code == 204
    assert start(server, shared_sandbox, script, env={"A": "é"}, cwd="/tmp", headers=once) == path
    server.api(f"POST /sandboxes/{shared_sandbox.sandbox_id}/commands", 422, headers=once, command="other")
    assert sh(shared_sandbox, "cat /tmp/count") == "ran"


def test_a_command_takes_input_a_signal_and_a_deadline(server, shared_sandbox):
    path = start(server, shared_sandbox, "cat", stdin=True)
    assert "cat" in [one["command"] for one in server.request("GET", path.rpartition("/")[0]).json()["commands"]]
    assert server.request("POST", f"{path}/input?close=true", content=bytes(range(256))).status_code == 204
    *output, end = read(server, path, encoding="base64")
    assert (b"".join(base64.b64decode(data["data"]) for _, _, data in output), end) == (bytes(range(256)), SUCCESS)

    path = start(server, shared_sandbox, "echo up; sleep 777 | sleep 777")
    wait_until(lambda: sh(shared_sandbox, "pgrep -c sleep || true") == "2", "both sleep")
    assert server.request("POST", f"{path}/input", content=b"a").status_code == 409
    server.request("POST", f"{path}/signal")
    assert read(server, path)[-1][2] == {"code": 143, "signal": 15, "timed_out": False}
    assert read(server, start(server, shared_sandbox, "sleep 777; true", timeout_seconds=1))[-1][2]["timed_out"]
    wait_until(lambda: sh(shared_sandbox, "pgrep -c sleep || true") == "0", "their children are gone too")

    for fields, cause in (({"user": "nobody-here"}, "invalid username"), ({"cwd": "/nowhere"}, "does not exist")):
        assert cause in server.request("POST", path.rpartition("/")[0], json={"command": "a"} | fields).text
    assert server.request("GET", f"{path}0/events").status_code == 404
    assert server.request("GET", f"{path}/events", headers={"Last-Event-ID": "x"}).status_code == 400


def test_a_first_reader_misses_nothing_and_one_that_fell_behind_is_told(server, shared_sandbox):
    events = read(server, path := start(server, shared_sandbox, "seq 400000"))
    whole = "".join(f"{number}\n" for number in range(1, 400001))
    assert (text(events) == whole, events[-1]) == (True, SUCCESS)
    (position, name, gap), *rest = read(server, path, last_id="1")
    assert (name, gap["missed_events"], rest) == ("gap", int(position) - 1, events[int(position) :])
    assert 900_000 < len(text(rest)) < len(whole)

    for _ in range(5):
        read(server, start(server, shared_sandbox, "head -c 1000000 /dev/zero | tr '\\0' a"))
    wait_until(
        lambda: [name for _, name, _ in read(server, path)] == ["gap", "exit"], "newer output has taken its room"
    )


def test_streams_go_on_after_a_crash_and_a_suspend(own_server):
    with own_server.start().as_default():
        sandbox = own_server.create()
        path = start(
            own_server, sandbox, "for n in $(seq 100); do echo $n; sleep 0.02; done; read; echo $REPLY", stdin=True
        )
        with following(own_server, "/v1/events") as news, following(own_server, f"{path}/events") as events:
            (last_news, _, _), before = next(news), [next(events)]
            own_server.stop(signal.SIGKILL)
            with suppress(httpx.TransportError):
                before += events
        own_server.start().native(sandbox.sandbox_id, "suspend")
        assert own_server.request("GET", f"{path}/events").json()["code"] == "conflict"
        own_server.native(sandbox.sandbox_id, "wake")
        own_server.request("POST", f"{path}/input", content=b"101\n")
        after = read(own_server, path, last_id=before[-1][0])
        assert (text(before + after).split(), after[-1]) == (list(map(str, range(1, 102))), SUCCESS)
        with following(own_server, "/v1/events", last_id=last_news) as news:
            assert [next(news)[1] for _ in range(3)] == [None, "suspended", "woke"]
