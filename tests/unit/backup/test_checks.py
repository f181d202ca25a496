"""Verifying finds each record whose files are missing or damaged, and the commands refuse what makes no sense."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from hullbox.backup.checks import check
from hullbox.backup.restic import Repository, without_passwords
from hullbox.cli.main import hullbox
from hullbox.config.layout import Layout
from hullbox.domain.errors import HostError
from hullbox.host import checksums, programs
from hullbox.store.backups.copying import copy_sqlite
from hullbox.worker.snapshots.manifest import Manifest
from tests.harness.in_memory.installation import TEAM


def test_each_kind_of_damage_is_found(installation, runner, tmp_path):
    async def fill():
        sandbox = await installation.create()
        checkpoint = await installation.checkpoint(sandbox)
        await installation.suspend(sandbox)
        return sandbox.id, checkpoint.snapshot_id, (await installation.engine.volumes.create(TEAM, "v")).id

    sandbox_id, snapshot_id, volume_id = runner.run(fill())
    layout = Layout(tmp_path)
    layout.state.mkdir()
    copy_sqlite(installation.layout.database, layout.database)
    shutil.copytree(installation.layout.volumes, layout.volumes)
    for directory in (layout.storage / "suspended" / sandbox_id, layout.storage / "snapshots" / snapshot_id):
        directory.mkdir(parents=True)
        (directory / "disk").write_text("disk")
        Manifest(run=None, checksums={"disk": checksums.of(directory / "disk")}).write(directory)
    assert vars(check(layout, {}, is_cluster=False)) == {"sandboxes": 1, "snapshots": 1, "volumes": 1, "problems": []}

    (layout.storage / "suspended" / sandbox_id / "disk").write_text("dusk")
    (layout.storage / "snapshots" / snapshot_id / "disk").unlink()
    with closing(sqlite3.connect(layout.volumes / volume_id / "index.db")) as index, index:
        index.execute("INSERT INTO nodes (mode, size) VALUES (?, 1)", [0o100644])
    assert check(layout, {}, is_cluster=False).problems == [
        f"The snapshot {snapshot_id} is damaged: its disk file is missing",
        f"Sandbox {sandbox_id} is damaged: its disk file does not match its checksum",
        f"Volume {volume_id} is damaged: the content of 1 file(s) is missing",
    ]
    assert "one of its objects is missing" in check(layout, {}, is_cluster=True).problems[0]
    os.truncate(layout.database, 8192)
    assert check(layout, {}, is_cluster=False).problems[0].startswith("The database is damaged")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("backup", "Give ARCHIVE or --repository"),
        ("backup file --keep 3", "not both"),
        ("backup --repository /r --keep 0", "--keep"),
        ("restore --repository rest:https://me:secret@a.test/", "RESTIC_REPOSITORY"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(arguments, complaint):
    result = CliRunner().invoke(hullbox, arguments.split(), env={"RESTIC_REPOSITORY": None})
    assert (result.exit_code, complaint in result.stderr, "secret" in result.stderr) == (2, True, False)


def test_a_password_in_a_url_is_never_shown():
    assert without_passwords("at rest:https://me:p@ss/w@a.test:8000/x now") == "at rest:https://me@a.test:8000/x now"
    assert without_passwords("s3:http://a.test:9000/bucket") == "s3:http://a.test:9000/bucket"


def test_a_missing_restic_is_explained(monkeypatch):
    monkeypatch.setattr(programs, "find", lambda name: None)
    with pytest.raises(HostError, match="sudo apt install restic"):
        Repository("/repository")
