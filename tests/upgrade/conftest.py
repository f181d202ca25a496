"""Stores one of everything with the first release, and then starts this checkout on the same data directory."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from e2b import Sandbox, Template, Volume, wait_for_file

from tests.harness.building import from_base
from tests.harness.sealed.server import SealedServer
from tests.harness.sealed.world import World
from tests.harness.server import HULLBOX, hullbox
from tests.harness.work import sh, start_counter
from tests.upgrade import first_release
from tests.upgrade.rights import create_keys, probe_rights

# A guest that ran this as process 1 would never answer, so no test could pass by accident.
_ADD_BROKEN_SYSTEMD = (
    r"mkdir -p /lib/systemd && printf '#!/bin/sh\nexec sleep 99999\n' >/lib/systemd/systemd"
    " && chmod +x /lib/systemd/systemd && ln -sf /lib/systemd/systemd /sbin/init"
)
_START_COMMAND = "head -c 9 /dev/urandom | base64 >/dev/shm/started; exec sleep 99999"


@dataclass
class Stored:
    """What the first release has stored, besides the templates `app` and `app-with-systemd`."""

    running: Sandbox
    """It has the volume at /data, and its VM runs throughout the upgrade."""
    running_vmm_pid: int
    suspended: Sandbox
    snapshot_id: str
    words: dict[str, str]
    """The word that each sandbox's counting server holds in its memory, by the sandbox's id."""
    volume_id: str
    credential_value: str
    backup: Path
    replaced_build_id: str
    keys: dict[str, str]
    """The secrets of an `admin` key and of a `member` key, which then was any key that was not an admin's."""
    statuses: dict[str, dict[str, int]]
    """What the first release has answered to each of those keys, in `probe_rights`."""


def _build_templates():
    """Build the templates, and return the id of a build of `app` that a later one has replaced."""
    app = from_base().run_cmd("echo first >/home/user/roots-file", user="root")
    app = app.set_start_cmd(_START_COMMAND, wait_for_file("/dev/shm/started"))
    replaced = Template.build(app, "app", memory_mb=512)
    Template.build(app, "app", memory_mb=512)
    with_systemd = Template().from_template("app").run_cmd(_ADD_BROKEN_SYSTEMD, user="root")
    Template.build(with_systemd, "app-with-systemd", memory_mb=512)
    return replaced.build_id


def _back_up(server):
    """Make a backup, for which the server has to stop, and start the server again."""
    archive = server.layout.root.with_name("first-release.tar")
    for arguments in (("drain", "--stop"), ("backup", archive)):
        done = hullbox(*arguments, "--data-dir", server.layout.root, program=server.program)
        assert done.returncode == 0, done.stderr
    server.stop()
    server.start()
    return archive


def _store_one_of_everything(server):
    credential = server.add_credential("api", "a.test")
    keys = create_keys(server)
    replaced_build_id = _build_templates()
    volume = Volume.create("data")
    running = server.create(timeout=3600, volumeMounts=[{"name": "data", "path": "/data"}])
    suspended = server.create(timeout=3600)
    words = {sandbox.sandbox_id: start_counter(sandbox) for sandbox in (running, suspended)}
    sh(running, "echo before >/data/log")
    sh(suspended, f"{_ADD_BROKEN_SYSTEMD} && echo kept >/note", user="root")
    snapshot_id = suspended.create_snapshot().snapshot_id
    suspended.pause()
    backup = _back_up(server)
    assert sh(running, "cat /data/log") == "before"
    vmm_pid = server.vmm(running.sandbox_id).pid
    return Stored(
        running,
        vmm_pid,
        suspended,
        snapshot_id,
        words,
        volume.volume_id,
        credential["value"],
        backup,
        replaced_build_id,
        keys,
        {role: probe_rights(server, key, running.sandbox_id) for role, key in keys.items()},
    )


@pytest.fixture(scope="package")
def _upgraded(new_data_dir, tmp_path_factory):
    with first_release.without_later_settings():
        program = first_release.install()
    world = World(tmp_path_factory.mktemp("world"))
    server = SealedServer(new_data_dir(), world)
    server.program = program
    try:
        with world.host.entered():
            with first_release.without_later_settings(), server.start().as_default():
                stored = _store_one_of_everything(server)
            server.stop()
            server.program = HULLBOX
            server.start()
        yield server, stored
        with world.host.entered():
            server.kill_sandboxes()
    finally:
        server.stop()
        world.close()


@pytest.fixture
def server(_upgraded):
    """The upgraded server. The test runs on its host, in the sealed network."""
    server, stored = _upgraded
    server.world.reset()
    with server.world.host.entered(), server.as_default():
        yield server
        for sandbox_id in set(server.sandbox_ids()) - set(stored.words):
            server.api(f"DELETE /sandboxes/{sandbox_id}")
    assert "Traceback" not in server.log


@pytest.fixture
def stored(_upgraded):
    return _upgraded[1]
