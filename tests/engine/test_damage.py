"""VMs that die or hang, and saved state that cannot be used."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpcore
import pytest
from e2b import Sandbox, SandboxException, TimeoutException

from tests.harness.leftovers import assert_settles
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit


def test_a_dead_vmm_is_reported_and_its_sandbox_boots_from_its_disk_at_its_next_use(server, sandbox):
    sh(sandbox, "echo on disk >note; echo in memory >/dev/shm/note; sync")
    command = sandbox.commands.run("sleep 600", background=True, timeout=0)
    server.vmm(sandbox.sandbox_id).kill()
    with pytest.raises(TimeoutException, match=r"its VMM died\. Its memory was lost"):
        command.wait()
    wait_until(lambda: server.state(sandbox.sandbox_id) == "suspended", "it is recorded")
    found = server.native(sandbox.sandbox_id)
    assert (found["cause"], found["memory"], sandbox.get_info().state) == ("crash", "lost", "running")
    assert_settles(server)

    assert sh(sandbox, "cat note; ls /dev/shm; echo $E2B_SANDBOX_ID") == f"on disk\n{sandbox.sandbox_id}"
    assert server.messages(sandbox.sandbox_id)[-1] == "Sandbox booted from its disk, without its memory"
    sandbox.pause()
    (server.layout.storage / "suspended" / sandbox.sandbox_id / "measured.json").unlink()
    assert sandbox.connect().files.read("note") == "on disk\n"


@pytest.mark.parametrize(
    ("script", "reported"),
    [
        ("echo c >/proc/sysrq-trigger", "its kernel panicked"),
        # A real kernel, too, answers on its other CPUs for a moment after it has printed that.
        ("echo Kernel panic >/dev/ttyS0; sleep 5; echo b >/proc/sysrq-trigger", "its kernel panicked"),
        ("python3 -c 'import ctypes; ctypes.CDLL(None).reboot(0x1234567)'", "it rebooted"),
        ("reboot; sleep 600", "it rebooted"),
        ("poweroff; sleep 600", "it powered off"),
        ("halt; sleep 600", "it halted"),
    ],
)
@in_the_lab_by_hand
def test_a_guest_that_stops_is_reported_as_what_it_was(server, sandbox, script, reported, where):
    with pytest.raises(TimeoutException, match=reported):
        sh(sandbox, script, user="root")
    wait_until(lambda: server.state(sandbox.sandbox_id) == "suspended", "it is recorded")
    assert server.messages(sandbox.sandbox_id)[-1].startswith(f"Sandbox stopped: {reported}. Its memory was lost")
    assert_settles(server)


@pytest.mark.manual
def test_a_guest_that_hangs_is_recovered_and_one_that_is_only_busy_is_left_alone(own_server):
    own_server.start(hang_timeout_seconds=9, pool_size=0)
    hung, busy = own_server.create(), own_server.create()
    sh(hung, "echo kept >note; sync")
    # With real-time priority and no throttling, this keeps even the agent from running. It ends by itself.
    loop = "sleep 1; while ((SECONDS < 35)); do :; done"
    spin = f"sysctl -q kernel.sched_rt_runtime_us=-1; for _ in 1 2; do chrt 99 bash -c '{loop}' & done; wait"
    spinning = busy.commands.run(spin, user="root", background=True, timeout=0)

    own_server.vmm(hung.sandbox_id).suspend()
    with pytest.raises(TimeoutException, match=r"it hung, and answered nothing for 9 s\. Its memory was lost"):
        sh(hung, "true")
    wait_until(lambda: own_server.native(hung.sandbox_id)["cause"] == "crash", "it is recorded")
    assert spinning.wait().exit_code == 0
    assert own_server.messages(busy.sandbox_id) == ["Sandbox created"]
    assert sh(hung, "cat note") == "kept"


def test_a_guest_that_only_prints_a_panic_runs_on(server, sandbox):
    log = server.layout.storage / "vms" / sandbox.sandbox_id / "console.log"
    sh(sandbox, "echo Kernel panic - not really >/dev/ttyS0", user="root")

    def was_disregarded():
        sh(sandbox, "echo . >/dev/ttyS0", user="root")
        return log.exists() and b"(a false alarm)" in log.read_bytes()

    wait_until(was_disregarded, "the worker has asked the guest")
    assert server.messages(sandbox.sandbox_id) == ["Sandbox created"]


@pytest.mark.manual
def test_a_guest_that_was_saved_unreachable_does_not_look_as_if_it_ran_and_holds_up_no_other(own_server):
    hung, doomed = own_server.start().create(), own_server.create()
    own_server.stop()
    own_server.start(boot_timeout_seconds=15, hang_timeout_seconds=0, pool_size=0)
    name = hung.sandbox_id
    sh(hung, "echo kept >note; sync")
    with pytest.raises(httpcore.ReadTimeout):
        hung.commands.run("ip link set eth0 down; echo link is down >/dev/ttyS0", user="root", timeout=6)
    console = own_server.layout.storage / "vms" / name / "console.log"
    wait_until(lambda: console.exists() and b"link is down" in console.read_bytes(), "its link is down")
    reply = own_server.request("POST", f"/sandboxes/{name}/pause", json={"memory": False})
    assert (reply.status_code, "does not answer" in reply.text, own_server.state(name)) == (503, True, "running")
    own_server.request("POST", "/v1/drain")
    own_server.native(doomed.connect().sandbox_id, "pause")

    with ThreadPoolExecutor(5) as pool:
        visits = [pool.submit(visit, own_server, name) for _ in range(5)]
        wait_until((own_server.layout.storage / "vms" / name).exists, "its restore has begun")
        for victim in (own_server.create(), doomed):
            own_server.vmm(victim.sandbox_id).kill()
            wait_until(lambda: own_server.state(victim.sandbox_id) == "suspended", "a death is noticed")  # noqa: B023
        assert not any(future.done() for future in visits)
        assert [future.result().status_code for future in visits] == [503] * 5
    assert (visit(own_server, name).status_code, own_server.log.count("Cannot wake sandbox")) == (503, 1)
    assert (own_server.native(name)["cause"], "did not restore" in own_server.messages(name)[-1]) == ("refused", True)
    own_server.stop()
    own_server.start().request("POST", f"/sandboxes/{name}/connect", json={"timeout": 600, "memory": False})
    assert hung.files.read("note") == "kept\n"


def test_a_wake_that_finds_the_memory_gone_says_so(server, sandbox):
    server.native(sandbox.sandbox_id, "pause")
    vmm, mark = server.vmm(sandbox.sandbox_id), server.layout.storage / "vms" / sandbox.sandbox_id / "paused"
    vmm.suspend()
    with ThreadPoolExecutor() as pool:
        waking = pool.submit(server.native, sandbox.sandbox_id, "wake")
        wait_until(lambda: not mark.exists(), "the worker is resuming the VM")
        vmm.kill()
        assert waking.result()["state"] == "running"
    stopped, booted = server.messages(sandbox.sandbox_id)[-2:]
    assert ("Its memory was lost" in stopped, "without its memory" in booted) == (True, True)


@contextmanager
def flipped(path):
    """Changes one bit in the first block of data."""
    with path.open("r+b", buffering=0) as file:
        offset = os.lseek(file.fileno(), 0, os.SEEK_DATA) + 2000
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), offset)
        yield
        os.pwrite(file.fileno(), byte, offset)


@contextmanager
def rewritten(path, change):
    intact = path.read_bytes()
    path.write_bytes(change(intact))
    yield
    path.write_bytes(intact)


@contextmanager
def hidden(path):
    path.rename(path.with_suffix(".hidden"))
    yield
    path.with_suffix(".hidden").rename(path)


def claiming(folder, *keys, value):
    def change(raw):
        part = manifest = json.loads(raw)
        for key in keys[:-1]:
            part = part[key]
        part[keys[-1]] = value
        return json.dumps(manifest).encode()

    return rewritten(folder / "manifest.json", change)


def test_damaged_or_unfit_state_is_refused_with_the_reason_and_kept(server, sandbox):
    word, name = start_counter(sandbox), sandbox.sandbox_id
    sandbox.pause()
    folder = server.layout.storage / "suspended" / name
    for damage, reason in [
        (rewritten(folder / "state", lambda raw: raw[:100]), "its state file has 100 bytes instead of"),
        (flipped(folder / "state"), "its state file does not match its checksum"),
        (flipped(folder / "memory"), "its memory file does not match its checksum"),
        (flipped(folder / "disk"), "its disk file does not match its checksum"),
        (hidden(folder / "memory"), "its memory file cannot be read: No such file"),
        (rewritten(folder / "manifest.json", lambda raw: raw[:50]), "its manifest is missing or damaged"),
        (claiming(folder, "format_version", value=2), "it has the format 2, from a newer Hullbox"),
        (claiming(folder, "run", "agent_version", value=99), "its agent has the version 99"),
        (claiming(folder, "run", "platform", "vmm", value="other"), "it was saved by other"),
        (claiming(folder, "run", "platform", "cpu", value="Z80"), "it was saved on the CPU 'Z80'"),
    ]:
        with damage:
            refusal = server.native(name, "wake", expect=409)
            assert (refusal["code"], reason in refusal["message"]) == ("unusable_snapshot", True), refusal
            assert server.state(name) == "suspended"
            if "disk file" in reason or "format" in reason:
                assert reason in server.native(name, "wake", memory=False, expect=409)["message"]
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace(os.uname().release, "an older host kernel"))
    # Measured afresh and in full, so this also shows that the sums which were updated in parts are right.
    (folder / "measured.json").unlink()
    assert visit(server, sandbox.connect().sandbox_id).text == f"{word} 1"


def test_a_sandbox_whose_memory_is_damaged_says_so_is_kept_and_boots_from_its_disk(server, sandbox):
    name = sandbox.sandbox_id
    sandbox.files.write("note", "never synced by its writer")
    server.request("POST", "/v1/drain")
    os.truncate(server.layout.storage / "suspended" / name / "memory", 4096)

    with pytest.raises(SandboxException, match=r"its memory file has 4096 bytes.*`memory: false`"):
        sandbox.files.read("note")
    assert visit(server, name).json() == {
        "code": 503,
        "message": "The sandbox did not wake. Connect to it to learn why.",
    }
    found = server.native(name)
    assert (found["cause"], found["timeout_at"], sandbox.get_info().state) == ("refused", None, "paused")
    assert "its memory file has 4096 bytes" in server.messages(name)[-1]

    assert (
        server.request("POST", f"/sandboxes/{name}/connect", json={"timeout": 600, "memory": False}).status_code == 201
    )
    assert sandbox.files.read("note") == "never synced by its writer"


def test_a_damaged_snapshot_is_refused_and_kept(server, sandbox):
    snapshot_id = sandbox.create_snapshot().snapshot_id
    (folder,) = server.layout.storage.glob("snapshots/*")
    with flipped(folder / "memory"), pytest.raises(SandboxException, match=r"409: .*memory file does not match"):
        Sandbox.create(snapshot_id)
    assert sh(Sandbox.create(snapshot_id), "echo whole") == "whole"
    assert_settles(server)


def test_an_unfit_snapshot_and_a_drained_sandbox_boot_from_their_disks_when_asked(server, sandbox):
    sandbox.files.write("note", "kept")
    snapshot_id = sandbox.create_snapshot().snapshot_id
    server.request("POST", "/v1/drain")
    snapshot, suspended = (next(server.layout.storage.glob(f"{kind}/*")) for kind in ("snapshots", "suspended"))
    with claiming(snapshot, "run", "platform", "cpu", value="Z80"):
        assert server.create(templateID=snapshot_id, memory=False).files.read("note") == "kept"
    os.truncate(suspended / "state", 1)
    server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/connect", json={"timeout": 600, "memory": False})
    assert sandbox.files.read("note") == "kept"
