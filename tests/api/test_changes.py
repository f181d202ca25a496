"""The changes to a real sandbox's disk, as its own kernel has written them."""

import io
import re
import statistics
import tarfile
import time

import httpx
import pytest

from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh

PROJECT = "mkdir -p app/old && cd app && echo 'one = 1' >main.py && echo gone >old/file && echo same >same"
EDIT = r"""
cd app
touch -r main.py /dev/shm/time; printf 2 | dd of=main.py bs=1 seek=6 conv=notrunc; touch -r /dev/shm/time main.py
rm -r old; cp same new; mv new same; echo new >$'\e[2J\n\xff'
"""


def get(server, sandbox_id, **query):
    reply = server.request("GET", f"/v1/sandboxes/{sandbox_id}/changes", params=query)
    assert reply.status_code == 200, reply.text
    return reply


def listed(server, sandbox_id, **query):
    return [f"{one['change']} {one['path']}" for one in get(server, sandbox_id, **query).json()["changes"]]


def comparing_vms(server):
    return [name for name in Cgroups(server.layout.name).names() if name.startswith("changes-")]


@in_the_lab_by_hand
def test_an_agents_edits_are_listed_and_shown_as_a_patch_and_an_archive(server, sandbox, where):
    sandbox_id = sandbox.sandbox_id
    sh(sandbox, PROJECT)
    server.native(sandbox_id, "checkpoints", expect=201, name="before")
    sh(sandbox, EDIT)
    assert listed(server, sandbox_id, since="before") == [
        "added /home/user/app/\x1b[2J\n\ufffd",
        "changed /home/user/app/main.py",
        "removed /home/user/app/old",
        "removed /home/user/app/old/file",
    ]
    patch = server.cli("diff", sandbox_id, "app/main.py", "--since", "before", "--patch").stdout
    assert patch.endswith("+++ b/home/user/app/main.py\n@@ -1 +1 @@\n-one = 1\n+one = 2\n")

    server.native(sandbox_id, "suspend")
    with tarfile.open(fileobj=io.BytesIO(get(server, sandbox_id, format="tar").content)) as archive:
        names = ["", "/\x1b[2J\n\udcff", "/main.py", "/same"]
        assert archive.getnames() == [f"home/user/app{name}" for name in names]
        assert archive.extractfile("home/user/app/main.py").read() == b"one = 2\n"
    assert (server.state(sandbox_id), comparing_vms(server)) == ("suspended", [])


def test_changes_survive_a_pause_a_boot_a_growth_and_a_rollback(server, sandbox):
    sandbox_id = sandbox.sandbox_id
    assert listed(server, sandbox_id) == []
    server.native(sandbox_id, "checkpoints", expect=201, name="start")
    sh(sandbox, "echo '#' >>/usr/share/common-licenses/GPL-3; echo 10.0.0.1 db >>/etc/hosts", user="root")
    expected = ["changed /etc/hosts", "changed /usr/share/common-licenses/GPL-3"]
    server.native(sandbox_id, "pause")
    assert (listed(server, sandbox_id), server.state(sandbox_id)) == (expected, "paused")

    server.native(sandbox_id, "suspend", memory=False)
    server.native(sandbox_id, "wake", memory=False)
    server.api(f"PATCH /sandboxes/{sandbox_id}", disk_mib=20480)
    assert listed(server, sandbox_id) == expected
    server.native(sandbox_id, "checkpoints", expect=201, name="end")
    server.native(sandbox_id, "rollback", checkpoint="start")
    assert listed(server, sandbox_id, since="start") == []
    assert listed(server, sandbox_id, since="end", until="start") == expected


def test_a_checkpoint_and_a_suspend_of_a_paused_sandbox_have_its_last_writes(server, sandbox):
    sandbox_id = sandbox.sandbox_id
    sh(sandbox, "echo last >note")
    server.native(sandbox_id, "pause")
    server.native(sandbox_id, "checkpoints", expect=201, name="paused")
    server.native(sandbox_id, "suspend")
    assert listed(server, sandbox_id, until="paused") == listed(server, sandbox_id) == ["added /home/user/note"]
    server.native(sandbox_id, "wake", memory=False)
    assert sh(sandbox, "cat note") == "last"


def test_a_client_that_hangs_up_leaves_no_vm(server, sandbox):
    sh(sandbox, "truncate -s 4G large")
    url = f"{server.url}/v1/sandboxes/{sandbox.sandbox_id}/changes?format=tar"
    with httpx.stream(
        "GET", url, headers={"X-API-Key": server.key}, timeout=PATIENCE_SECONDS, trust_env=False
    ) as reply:
        assert reply.status_code == 200
        assert len(comparing_vms(server)) == 1
    wait_until(lambda: not comparing_vms(server), "the comparison's VM is gone")


@pytest.mark.manual
def test_the_cost_follows_the_change_and_not_the_disk(server, sandbox):
    """With `-s`, this prints the figures of docs/changes.md."""
    sandbox_id = sandbox.sandbox_id

    def measure(title, script, count):
        checkpoint = server.native(sandbox_id, "checkpoints", expect=201)["id"]
        sh(sandbox, f"{script}; sync")
        seconds = []
        for _ in range(3):
            started_at = time.monotonic()
            assert len(listed(server, sandbox_id, since=checkpoint, limit=100_000)) == count
            seconds.append(time.monotonic() - started_at)
        blocks = int(re.findall(r"and read (\d+) blocks", server.log)[-1])
        print(f"\n{title}: {statistics.median(seconds):.1f} s, {blocks} blocks")
        return blocks

    many = "perl -e 'mkdir q(many); for $d (1..1000) { mkdir qq(many/$d); open F, qq(>many/$d/$_) for 1..19 }'"
    sh(sandbox, "mkdir app; echo >app/file")
    on_small_disk = measure("One file", "echo >>app/file", 1)
    measure("20,000 new paths", many, 20_001)
    server.api(f"PATCH /sandboxes/{sandbox_id}", disk_mib=65536)
    sh(sandbox, "head -c 500M /dev/zero >large")
    assert measure("One file, on a larger and fuller disk", "echo >>app/file", 1) < 2 * on_small_disk + 1000
