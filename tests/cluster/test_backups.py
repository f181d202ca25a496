"""Backups that need PostgreSQL and S3: a cluster's, and a single machine's in a repository."""

import json
import shutil
import signal

import pytest
from e2b import Sandbox

from hullbox.config.layout import Layout
from tests.harness.backups import Contents, restored_from, run
from tests.harness.building import build, from_base
from tests.harness.sealed.server import SealedServer
from tests.harness.server import purge
from tests.harness.work import sh


@pytest.mark.timeout(900)
def test_nightly_backups_of_a_machine_on_postgresql_go_to_s3(hub, new_data_dir, tmp_path, monkeypatch):
    server = SealedServer(new_data_dir(), hub.world)
    own = {"data_dir": server.layout.root, "database_url": hub.postgres.new_database()}
    (password := tmp_path / "password").write_text("a long password")
    for name, value in (hub.s3.credentials | {"RESTIC_CACHE_DIR": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    repository = ("--repository", f"s3:{hub.s3.url}/{hub.s3.BUCKET}/backups", "--password-file", password)
    try:
        with server.start(database_url=own["database_url"]).as_default():
            build(server, from_base().run_cmd("echo built >/var/tmp/built"), "built")
            contents = Contents(server)
            print(run("backup", *repository, "--keep", 2, **own).stderr)
            with contents.under_load():
                run("backup", *repository, "--keep", 2, **own)
            contents.running.files.write("note", "too late")
            print(run("backup", *repository, "--keep", 2, **own).stderr)
            third, second, first = server.api("GET /backups")["backups"]
            print(first, second, third, f"In S3: {sum(hub.s3.objects('data').values())}", sep="\n")
            assert third["added_bytes"] < first["added_bytes"] / 4
    finally:
        server.stop()
        purge(server.layout.root)

    stored = json.loads(run("backups", "list", *repository, "--json").stdout)
    assert [backup["id"] for backup in stored] == [third["id"], second["id"]]
    assert "is sound" in run("backups", "verify", *repository).stdout
    assert "is in use" in run("restore", *repository, status=1, **own).stderr
    new = SealedServer(new_data_dir(), hub.world)
    with restored_from(new, *repository, "--id", second["id"], database_url=hub.postgres.new_database()):
        assert not new.layout.database.exists()
        assert sh(Sandbox.create("built"), "cat /var/tmp/built") == "built"
        contents.assert_restored(new)


@pytest.mark.timeout(1200)
def test_a_backup_taken_under_load_is_restored_as_a_new_cluster(cluster, tmp_path, monkeypatch):
    shared, volumes = map(cluster.claim, ("hullbox-shared", "hullbox-volumes"))
    for name, value in cluster.s3.credentials.items():
        monkeypatch.setenv(name, value)
    settings = {
        "data_dir": shared,
        "database_url": cluster.database_url,
        "volumes_dir": volumes,
        "s3_url": "s3://hullbox/a/prefix",
        "s3_endpoint": cluster.s3.url,
    }
    archive = tmp_path / "cluster.tar"
    contents = Contents(cluster)
    with contents.under_load():
        run("backup", archive, url=cluster.url, **settings)
    assert cluster.state(contents.running.sandbox_id) == "running"
    assert "is sound" in run("backups", "verify", archive).stdout

    cluster.kill_sandboxes()
    for pod in (*cluster.replicas, *cluster.workers):
        pod.stop(signal.SIGKILL)
    for pod in cluster.workers:
        Layout(pod.data_dir).cluster_file.unlink()
        Layout(pod.data_dir).storage_image.unlink(missing_ok=True)
    roots = (volumes / "test-roots.pem").read_text()
    for claim in (shared, volumes):
        shutil.rmtree(claim)
        cluster.claim(claim.name)

    owner = f"--owner={cluster.account.pw_uid}:{cluster.account.pw_gid}"
    assert "is in use" in run("restore", archive, owner, status=1, **settings).stderr
    cluster.database_url = cluster.postgres.new_database()
    run("restore", archive, owner, **settings | {"database_url": cluster.database_url})
    archive.unlink()
    (volumes / "test-roots.pem").write_text(roots)
    patch = json.dumps({"stringData": {"url": cluster.database_url}})
    cluster.kubernetes.run("kubectl", "patch", "secret", "database", "--patch", patch)
    with cluster.start().as_default():
        contents.assert_restored(cluster)
        contents.delete(cluster)
