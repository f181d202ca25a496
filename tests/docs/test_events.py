"""The receiver in docs/events.md gets a real server's events, and the server's crash loses none."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from tests.harness.example import ROOT, run_program
from tests.harness.receiver import OK, receiving, signature
from tests.harness.waiting import wait_until

SECRET = "a-long-random-secret"


def code_block(language):
    (code,) = re.findall(
        rf"^```{language}\n(.*?)^```$", (ROOT / "docs/events.md").read_text(), re.DOTALL | re.MULTILINE
    )
    return code


def start_example(undo, output):
    """Start the manual's receiver, and return its port."""
    variables = os.environ | {"WEBHOOK_SECRET": SECRET, "PORT": "0"}
    command = [sys.executable, "-c", code_block("python")]
    process = undo.enter_context(subprocess.Popen(command, env=variables, stdout=undo.enter_context(output.open("w"))))
    undo.callback(process.kill)
    return wait_until(lambda: re.search(r":(\d+)\n", output.read_text()), "the receiver listens")[1]


@pytest.mark.manual
def test_the_example_is_told_of_a_kill_and_an_attempt_that_a_crash_cuts_short_is_repeated(own_server, tmp_path):
    output = tmp_path / "output"
    with ExitStack() as undo:
        port = start_example(undo, output)
        slow = undo.enter_context(receiving())
        slow.reply = lambda request: [OK] if len(slow.requests) > 1 or slow.closed.wait() else []
        settings = {"webhook_allow_private": f"127.0.0.1:{port},127.0.0.1:{slow.port}", "pool_size": 0}
        server = own_server.start(**settings)

        webhooks = "/events/webhooks"
        fields = {"name": "slow", "events": ["sandbox.lifecycle.killed"], "signatureSecret": SECRET}
        closed = undo.enter_context(receiving())
        for url in (closed.url, server.url):
            assert "may not reach" in server.request("POST", webhooks, json=fields | {"url": url}).json()["message"]
        undo.callback(lambda: [server.request("DELETE", f"{webhooks}/{each['id']}") for each in listed()])

        def listed():
            return server.request("GET", webhooks).json()

        slow_id = server.request("POST", webhooks, json=fields | {"url": slow.url}).json()["id"]
        run_program(["bash", "-ec", code_block("sh")], server.env | {"WEBHOOK_SECRET": SECRET, "PORT": port})
        assert httpx.post(f"http://127.0.0.1:{port}", content="{}", trust_env=False).status_code == 401

        sandbox = server.create()
        sandbox.kill()
        wait_until(lambda: slow.requests and f"{sandbox.sandbox_id} ran for" in output.read_text(), "both are told")
        server.stop(signal.SIGKILL)
        server.start(**settings)

        def last_attempt():
            groups = server.request("GET", f"{webhooks}/{slow_id}/deliveries").json()["data"]
            return groups and groups[0]["attempts"][0]["status"] == "success" and groups[0]["attempts"][0]

        attempt = wait_until(last_attempt, "the attempt is made again")
        first, second = slow.requests
        assert first.body == second.body == attempt["requestBody"].encode()
        assert first.headers["e2b-delivery-id"] != second.headers["e2b-delivery-id"] == attempt["id"]
        assert second.headers["e2b-signature"] == signature(SECRET, second.body)
        assert (second.headers["e2b-webhook-id"], second.headers["e2b-signature-version"]) == (slow_id, "v1")
        assert (second.event["event_label"], second.event["sandbox_id"]) == ("kill", sandbox.sandbox_id)
        assert output.read_text().count("ran for") == 1
        assert "Traceback" not in server.log
