"""Work outlives a pause, a suspend and a fork. It runs on both VMMs."""

import json

import pytest
from e2b import Sandbox

from hullbox.guest import protocol
from tests.harness.waiting import wait_until
from tests.harness.work import Work, sh

pytestmark = pytest.mark.lab


def fork(server, sandbox, count=1):
    reply = server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/fork", json={"count": count, "timeout": 1200})
    assert reply.status_code == 201, reply.text
    return [Sandbox.connect(result["sandbox"]["sandboxID"]) for result in reply.json()]


def test_work_goes_on_after_each_pause_suspend_and_fork(server, sandbox):
    work, name = Work(server, sandbox), sandbox.sandbox_id

    # A guest that is paused first gets no chance to write its cache out, so only its memory has the file.
    for visits, steps in enumerate([["pause"], ["pause", "suspend"], ["suspend"]], 1):
        work.write(sandbox, f"round-{visits}")
        states = [server.native(name, step)["state"] for step in steps]
        assert states == [{"pause": "paused", "suspend": "suspended"}[step] for step in steps]
        assert (server.layout.storage / "vms" / name).exists() == (steps == ["pause"])
        assert server.native(name, "wake")["state"] == "running"
        work.assert_goes_on(sandbox, visits=visits, text=f"round-{visits}")

    work.write(sandbox, "shared")
    (copy,) = fork(server, sandbox)
    work.assert_goes_on(copy, visits=4, text="shared")
    work.write(copy, "diverged")
    work.assert_goes_on(sandbox, visits=4, text="shared")
    sandbox.kill()

    copy.pause()
    manifest = json.loads((server.layout.storage / "suspended" / copy.sandbox_id / "manifest.json").read_text())
    work.assert_goes_on(copy.connect(), visits=5, text="diverged")

    run = manifest["run"]
    assert (manifest["format_version"], run["agent_version"]) == (1, protocol.VERSION)
    assert run["guest_kernel"] == sh(copy, "uname -r")
    assert all(run["platform"][fact] for fact in ("vmm", "vmm_version", "cpu", "host_kernel"))
    assert manifest["checksums"].keys() >= {"state", "memory", "disk", "tools"}


def test_a_guest_that_powers_off_is_noticed_and_boots_from_its_disk(server, sandbox):
    """On Firecracker the VMM stays up after that."""
    sh(sandbox, "echo kept >note; sync; (sleep 1; echo o >/proc/sysrq-trigger) >/dev/null 2>&1 &", user="root")
    wait_until(lambda: server.state(sandbox.sandbox_id) == "suspended", "it is noticed")
    assert server.messages(sandbox.sandbox_id)[-1].startswith(
        ("Sandbox stopped: it powered off", "Sandbox stopped: it halted")
    )
    assert sh(sandbox, "cat note", user="root") == "kept"
