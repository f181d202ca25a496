"""A cluster's backup is taken while it serves, and becomes a new cluster."""

import json
import shutil
import signal

import pytest

from hullbox.config.layout import Layout
from tests.harness.backups import Contents, run


@pytest.mark.manual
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
        for cached in (Layout(pod.data_dir).storage / "snapshots").glob("*"):
            shutil.rmtree(cached)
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
        assert cluster.request("DELETE", "/secrets/kept").is_success
