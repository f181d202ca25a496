"""Everything that the first release has stored keeps working after an upgrade to this checkout."""

import sqlite3
from contextlib import closing

import pytest
from e2b import Sandbox, SandboxException, Template, Volume

from tests.harness.building import build
from tests.harness.sealed.server import SealedServer
from tests.harness.server import hullbox, purge
from tests.harness.sizes import BASE_DISK_MIB, assert_has_size
from tests.harness.uploads import check_atomic_uploads
from tests.harness.waiting import wait_until
from tests.harness.work import sh, visit
from tests.upgrade.rights import FOR_ADMINS, probe_rights

# On a new machine, the first test also waits for the first release to be installed and to build its images.
pytestmark = pytest.mark.timeout(1800)
OUR_INIT = "hullbox-agent"


def process_one(sandbox):
    return sh(sandbox, "cat /proc/1/comm")


def word_in_memory(server, sandbox):
    return visit(server, sandbox.sandbox_id).text.split()[0]


def start_command_output(sandbox):
    """Return the random text that the template's start command wrote. That command must still be running."""
    return sh(sandbox, "pgrep -x sleep >/dev/null && cat /dev/shm/started")


def injected_header(server, sandbox):
    assert sh(sandbox, "curl -fsS -H 'Authorization: Bearer placeholder' https://a.test/") == "ok"
    return " ".join(server.world.requests[-1]["authorization"])


def boot_from_disk(server, sandbox):
    server.native(sandbox.sandbox_id, "suspend", memory=False)
    server.native(sandbox.sandbox_id, "wake")


def saved_memory_id(server, template_name):
    query = "SELECT memory_id FROM builds JOIN templates ON templates.id = template_id WHERE name = ?"
    with closing(sqlite3.connect(server.layout.database)) as database:
        return database.execute(query, [template_name]).fetchone()[0]


def test_a_running_sandbox_keeps_its_vm_its_process_its_volume_and_its_credential(server, stored):
    sandbox = stored.running
    assert server.vmm(sandbox.sandbox_id).pid == stored.running_vmm_pid
    assert word_in_memory(server, sandbox) == stored.words[sandbox.sandbox_id]
    assert process_one(sandbox) == OUR_INIT
    assert injected_header(server, sandbox) == f"Bearer {stored.credential_value}"
    sh(sandbox, "echo after >>/data/log")
    assert Volume.connect(stored.volume_id).read_file("/log") == "before\nafter\n"

    server.native(sandbox.sandbox_id, "suspend")
    server.native(sandbox.sandbox_id, "wake")
    assert word_in_memory(server, sandbox) == stored.words[sandbox.sandbox_id]
    assert sh(sandbox, "tail -n 1 /data/log") == "after"


def test_an_old_agents_sandbox_is_reached_by_ssh_compared_and_rolled_back(server, stored):
    sandbox = stored.running
    path = f"/sandboxes/{sandbox.sandbox_id}"
    server.native(sandbox.sandbox_id, "checkpoints", expect=201, name="before")
    assert server.cli("ssh", sandbox.sandbox_id, "tee /home/user/added", input="é\n").stdout == "é\n"
    changes = server.api(f"GET {path}/changes", params={"since": "before", "path": "/home/user/added"})["changes"]
    assert [change["change"] for change in changes] == ["added"]

    server.native(sandbox.sandbox_id, "rollback", checkpoint="before")
    assert (process_one(sandbox), sandbox.files.exists("/home/user/added")) == (OUR_INIT, False)
    assert word_in_memory(server, sandbox) == stored.words[sandbox.sandbox_id]
    entries = server.api(f"GET {path}/timeline", params={"kind": "checkpoint"})["entries"]
    assert [entry["action"] for entry in entries] == ["turned_off", "checkpointed", "rolled_back"]
    server.api(f"DELETE {path}/checkpoints/before")


def test_an_old_agent_joins_files_and_loses_none_on_a_full_disk(server, stored):
    sandbox = stored.running

    def compose(destination):
        headers = {"X-Access-Token": sandbox._envd_access_token}
        body = {"source_paths": ["parts/large", "parts/small"], "destination": destination}
        return server.request("POST", "/files/compose", key=None, headers=headers, json=body)

    sh(sandbox, "mkdir parts full && sudo mount -t tmpfs -o size=64k tmpfs full && echo old >full/all")
    digest = sh(sandbox, "head -c 1000000 /dev/urandom >parts/large; echo end >parts/small; cat parts/* | sha256sum")
    assert compose("full/all").status_code == 507
    assert sh(sandbox, "ls -A full; cat full/all") == "all\nold"
    assert compose("joined/all").json()["path"] == "/home/user/joined/all"
    assert sh(sandbox, "ls -A parts; stat -c %U joined/all; sha256sum <joined/all") == f"user\n{digest}"


def test_an_old_agent_lists_its_ports_and_replaces_files_in_one_step(server, stored):
    (port,) = server.api(f"GET /sandboxes/{stored.running.sandbox_id}/ports")["ports"]
    assert (port["port"], port["process"]) == (8000, None)
    check_atomic_uploads(server, stored.running, "/data")


@pytest.mark.parametrize(("role", "refused"), [("admin", set()), ("member", {*FOR_ADMINS, "as another team"})])
def test_an_old_key_keeps_exactly_its_rights(server, stored, role, refused):
    key, sandbox_id = stored.keys[role], stored.running.sandbox_id
    statuses = probe_rights(server, key, sandbox_id)
    assert statuses == stored.statuses[role]
    assert {request for request, status in statuses.items() if status in (401, 403)} == refused
    shown = server.api("GET /me", key=key)["key"]
    assert (shown["role"], shown["templates"], shown["own_sandboxes"]) == (role, None, False)
    assert server.request("GET", f"/sandboxes/{sandbox_id}", key=key).json()["envdAccessToken"]


def test_an_old_sandbox_is_no_keys_own(server, stored):
    key = server.api("POST /keys", own_sandboxes=True)["key"]
    server.api(f"GET /sandboxes/{stored.running.sandbox_id}", 404, key=key)


def test_an_old_tag_has_its_assignment(server):
    (tag,) = server.request("GET", "/templates/app/tags").json()
    (assignment,) = server.request("GET", "/templates/app/tags/default/assignments").json()["data"]
    assert (assignment["buildId"], assignment["assignedAt"]) == (tag["buildID"], tag["createdAt"])


def test_a_new_sandbox_gets_the_old_volume_and_credential(server, stored):
    sandbox = server.create(volumeMounts=[{"name": "data", "path": "/data"}])
    assert sh(sandbox, "head -n 1 /data/log") == "before"
    assert injected_header(server, sandbox) == f"Bearer {stored.credential_value}"


def test_a_suspended_sandbox_wakes_and_keeps_our_init_when_it_boots_again(server, stored):
    sandbox = stored.suspended.connect(timeout=1200)
    assert word_in_memory(server, sandbox) == stored.words[sandbox.sandbox_id]
    assert process_one(sandbox) == OUR_INIT
    boot_from_disk(server, sandbox)
    assert process_one(sandbox) == OUR_INIT
    assert sh(sandbox, "cat /note") == "kept"


def test_a_snapshot_starts_with_its_memory_or_boots_with_our_init(server, stored):
    restored = server.create(templateID=stored.snapshot_id)
    assert word_in_memory(server, restored) == stored.words[stored.suspended.sandbox_id]
    assert process_one(restored) == OUR_INIT
    booted = Sandbox.connect(server.api("POST /sandboxes", template=stored.snapshot_id, memory=False)["id"])
    assert process_one(booted) == OUR_INIT
    assert sh(booted, "cat /note") == "kept"


def test_the_old_agent_grows_its_disk_and_an_old_sandbox_of_base_may_be_resized(server, stored):
    sandbox = server.create(templateID=stored.snapshot_id)
    server.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", disk_mib=2 * BASE_DISK_MIB)
    assert_has_size(server, sandbox, 2, 512, 2 * BASE_DISK_MIB)
    assert word_in_memory(server, sandbox) == stored.words[stored.suspended.sandbox_id]
    assert server.request("GET", f"/sandboxes/{stored.running.sandbox_id}").json()["maxCpuCount"] == 32


def test_a_template_keeps_our_init_and_its_owners_when_its_memory_is_saved_again(server):
    name = "app-with-systemd"
    old_memory_id = saved_memory_id(server, name)
    from_old_memory = server.create(templateID=name)
    wait_until(lambda: saved_memory_id(server, name) != old_memory_id, "the template's memory is saved again")
    from_new_memory = server.create(templateID=name)
    assert start_command_output(from_old_memory) != start_command_output(from_new_memory)
    for sandbox in (from_old_memory, from_new_memory):
        assert process_one(sandbox) == OUR_INIT
        assert sh(sandbox, "stat -c %U roots-file") == "root"
    boot_from_disk(server, from_new_memory)
    assert process_one(from_new_memory) == OUR_INIT
    assert start_command_output(from_new_memory)


def test_an_old_build_that_lost_its_tag_is_refused_with_the_reason(server, stored):
    with pytest.raises(SandboxException, match=r"^404: .* its disk has been deleted"):
        Sandbox.create(f"app:{stored.replaced_build_id}")


def test_a_new_build_starts_from_an_old_template(server):
    build(server, Template().from_template("app").run_cmd("echo second >new-file"), "child")
    sandbox = server.create(templateID="child")
    assert sh(sandbox, "cat roots-file new-file") == "first\nsecond"
    assert sh(sandbox, "stat -c %U roots-file") == "user"
    assert start_command_output(sandbox)


def test_an_old_backup_is_restored(server, stored, new_data_dir):
    restored = SealedServer(new_data_dir(), server.world)
    done = hullbox("restore", stored.backup, "--data-dir", restored.layout.root)
    assert done.returncode == 0, done.stderr
    try:
        with restored.start().as_default():
            assert restored.key == server.key
            assert restored.snapshot_ids() == [stored.snapshot_id]
            assert Template.exists("app")
            for sandbox_id, word in stored.words.items():
                assert word_in_memory(restored, Sandbox.connect(sandbox_id)) == word
            sandbox = Sandbox.connect(stored.running.sandbox_id)
            assert sh(sandbox, "cat /data/log") == "before"
            assert injected_header(restored, sandbox) == f"Bearer {stored.credential_value}"
    finally:
        restored.stop()
        purge(restored.layout.root)
