"""One machine's installation becomes the cluster."""

import json
import shutil
import signal

import pytest
from e2b import Sandbox, Volume

from hullbox.config.layout import Layout
from tests.harness.sealed.server import SealedServer
from tests.harness.server import hullbox
from tests.harness.teams import key_of_another_team
from tests.harness.work import Work, sh


def assert_refuses(pod, cause):
    assert (pod.launch().process.wait(240), cause in pod.log.splitlines()[-1]) == (1, True), pod.log[-2000:]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", ["sqlite", "postgresql"])
def test_everything_moves_and_goes_on(cluster, new_data_dir, monkeypatch, source):
    machine, url = SealedServer(new_data_dir(), cluster.world), cluster.postgres.new_database()
    own = {"database_url": url} if source == "postgresql" else {}
    shared, volumes = map(cluster.claim, ("hullbox-shared", "hullbox-volumes"))
    for name, value in cluster.s3.credentials.items():
        monkeypatch.setenv(name, value)
    target = {
        "database_url": url,
        "volumes_dir": volumes,
        "s3_url": "s3://hullbox/a/prefix",
        "s3_endpoint": cluster.s3.url,
    }

    def move():
        owner = f"--owner={cluster.account.pw_uid}:{cluster.account.pw_gid}"
        return hullbox("cluster", "move", "--shared-dir", shared, owner, data_dir=machine.layout.root, **target)

    try:
        with machine.start(**own).as_default():
            Volume.create("data").write_file("/note", "in a volume\n")
            sandbox = machine.create(volumeMounts=[{"name": "data", "path": "/v"}], metadata={"a": "é"})
            snapshot, work = sandbox.create_snapshot().snapshot_id, Work(cluster, sandbox)
            credential, key = machine.add_credential("key", "a.test"), key_of_another_team(machine)
            machine.native(sandbox.sandbox_id, "checkpoints", expect=201, name="kept")
            machine.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", name="moved")
            log = machine.messages(sandbox.sandbox_id)
            hook = {"name": "h", "url": "https://a.test/h", "events": ["sandbox.lifecycle.killed"], "enabled": False}
            assert machine.request("POST", "/events/webhooks", json=hook | {"signatureSecret": "s"}).status_code == 201
            first_event = f"/events/sandboxes/{sandbox.sandbox_id}?orderAsc=true&limit=1"
            paths = ("/events/webhooks", "/.well-known/jwks.json", first_event, "/v1/sandboxes/moved/timeline?limit=3")
            replies = [machine.request("GET", path).raise_for_status().json() for path in paths]
        assert "drain --stop" in move().stderr
        assert hullbox("drain", "--stop", data_dir=machine.layout.root).returncode == 0
    finally:
        machine.stop()
    assert "A server has run in" in move().stderr

    for pod in (*cluster.replicas, *cluster.workers):
        pod.stop(signal.SIGKILL)
    patch = json.dumps({"stringData": {"url": url}})
    cluster.kubernetes.run("kubectl", "patch", "secret", "database", "--patch", patch)
    cluster.database_url = url
    assert_refuses(cluster.replicas[0], "is not that of the cluster")
    shutil.rmtree(shared), cluster.claim(shared.name)
    with cluster.network.cut(f"tcp dport {cluster.s3.PORT} reject with tcp reset"):
        assert "object storage" in move().stderr
    assert "with 1 sandbox(es)" in (moved := move()).stdout, moved.stderr
    assert "a cluster's already" in move().stderr

    cluster.replicas[0].launch().await_ready()
    assert_refuses(cluster.workers[0], "belongs to another cluster")
    for pod in cluster.workers:
        Layout(pod.data_dir).cluster_file.unlink()
    with cluster.start().as_default():
        assert (cluster.key, cluster.api("GET /me", key=key)["team"]["name"]) == (machine.key, "another")
        assert [cluster.request("GET", path).json() for path in paths] == replies
        woken = Sandbox.connect(sandbox.sandbox_id)
        work.assert_goes_on(woken, visits=1, text="first")
        assert (woken.get_info().metadata, cluster.messages(woken.sandbox_id)[: len(log)]) == ({"a": "é"}, log)
        assert sh(woken, "cat /v/note; curl -so /dev/null https://a.test") == "in a volume"
        assert credential["value"] in str(cluster.world.requests[-1].headers)
        cluster.native("moved", "rollback", checkpoint="kept")
        work.assert_goes_on(woken, visits=1, text="first")
        assert sh(cluster.create(templateID=snapshot), "echo up") == "up"
        cluster.api(f"DELETE /credentials/{credential['id']}")
