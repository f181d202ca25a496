"""A cluster in good health."""

import asyncio
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import grpc
import pytest
from e2b import Sandbox, SandboxException, Volume

from hullbox.host import certificates, files
from hullbox.rpc import mutual_tls
from hullbox.rpc.generated import cluster_pb2, cluster_pb2_grpc, worker_pb2, worker_pb2_grpc
from tests.harness.building import RawBuild
from tests.harness.cluster.cluster import PORT
from tests.harness.conformance import NEED_OTHER_TEMPLATES, prepare, run_suite
from tests.harness.contract import following
from tests.harness.postgres import PASSWORD
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import assert_tls_ports_work, sh, start_counter, visit

MIB = 1024 * 1024


@pytest.fixture
def client(request):
    """Install the client. Ask for this before `cluster`, whose network reaches no package registry."""
    prepare(request.param)
    return request.param


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("client", "features"),
    [
        pytest.param("python-pinned", ["pause", "snapshots", "fork", "volumes", "ports", "teams"], id="stored-data"),
        pytest.param("python-pinned", [], marks=pytest.mark.manual, id="python-pinned"),
        pytest.param("js", [], marks=pytest.mark.manual, id="js"),
    ],
    indirect=["client"],
)
def test_the_conformance_suite_passes(client, cluster, features):
    starts = {pod: len(pod.log) for pod in cluster.replicas}
    outcome = run_suite(cluster, client, *features, without=NEED_OTHER_TEMPLATES)
    assert (outcome.status, outcome.failed) == (0, []), outcome.output[-20_000:]
    # The balancer alternates connections, and the SDK can send all its creates on one. So count requests of any kind.
    assert [pod.log[start:].count('"route": ') > 20 for pod, start in starts.items()] == [True, True]
    print(outcome.table)
    wait_until(lambda: not cluster.s3.objects("saved"), "the bucket holds nothing that was deleted")
    for pod in cluster.workers:
        wait_until(lambda pod=pod: not pod.stored_in("snapshots") + pod.stored_in("suspended"), "nor do the workers")


def test_each_process_has_only_what_it_needs(cluster):
    for pod in cluster.replicas:
        assert 0 not in {process.uids().effective for process in pod.processes()}
    pod, secret = cluster.workers[0], cluster.s3.credentials["AWS_SECRET_ACCESS_KEY"]
    for role in ("relay", "gateway"):
        assert (pod.child(role).uids().effective != 0, secret in str(pod.child(role).environ())) == (True, False)
    assert [process for process in pod.processes() if PASSWORD in str(process.environ())] == []
    assert (PASSWORD in cluster.log, secret in cluster.log, cluster.key in cluster.log) == (False, False, False)
    assert "node-b" in cluster.cli("workers").stdout
    assert "cordon" in cluster.api("POST /drain", 409, hold_seconds=0)["message"]


def test_a_peer_needs_the_clusters_certificate_for_its_role_and_the_right_lease(cluster):
    replica, worker = cluster.replicas[0], cluster.workers[0]
    of_api, of_worker = (mutual_tls.TlsCredentials.read(pod.folder / "cluster-tls") for pod in (replica, worker))
    foreign = certificates.issue_for(
        certificates.new_authority(None), [mutual_tls.API, mutual_tls.WORKER], timedelta(days=2)
    )
    stranger = replace(of_api, certificate=foreign, key=foreign)
    ((lease,),) = cluster.sql("SELECT id FROM workers WHERE address = $1", f"{worker.address}:4856")

    async def status(credentials, pod, number=lease):
        role = mutual_tls.WORKER if pod is worker else mutual_tls.API
        address = f"{pod.address}:4856"
        async with credentials.channel(address, role) if credentials else grpc.aio.insecure_channel(address) as channel:
            if pod is worker:
                call = worker_pb2_grpc.WorkerStub(mutual_tls.with_lease_header(channel, number)).List(
                    worker_pb2.ListRequest()
                )
            else:
                call = cluster_pb2_grpc.ClusterStub(channel).Charge(cluster_pb2.ChargeRequest())
            return (await call.code()).name

    for pod, right, wrong in ((worker, of_api, of_worker), (replica, of_worker, of_api)):
        statuses = [asyncio.run(status(credentials, pod)) for credentials in (right, wrong, stranger, None)]
        assert statuses == ["OK", "PERMISSION_DENIED", "UNAVAILABLE", "UNAVAILABLE"]
    assert asyncio.run(status(of_api, worker, lease + 1000)) == "UNAVAILABLE"


def test_what_one_replica_does_reaches_the_other(cluster):
    one, other = map(cluster.through, cluster.replicas)
    key = cluster.api("POST /keys", name="short-lived")
    other.api("GET /me", key=key["key"])
    one.api(f"PATCH /keys/{key['id']}", role="viewer", own_sandboxes=True)
    wait_until(lambda: other.api("GET /me", key=key["key"])["key"]["role"] == "viewer", "the role has changed")
    assert other.api("GET /audit", key=key["key"])["records"] == []
    one.api(f"DELETE /keys/{key['id']}")
    wait_until(lambda: other.request("GET", "/v1/me", key=key["key"]).status_code == 401, "the key is refused")

    with following(other, "/v1/events") as events:
        sandbox_id = one.create().sandbox_id
        assert any(data and data["sandbox_id"] == sandbox_id for _, _, data in events)
    with other.as_default():
        command = Sandbox.connect(sandbox_id).commands.run("sleep 999", background=True, timeout=0)
    one.native(sandbox_id, "pause")  # Its VM is only frozen, so nothing else would end the stream.
    with pytest.raises(SandboxException):
        command.wait()

    def create(server):
        return server.api("POST /sandboxes", headers={"Idempotency-Key": "once"}, template="base")["id"]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(create, [one, other] * 2))) == 1


@pytest.mark.manual
def test_identical_builds_on_two_replicas_share_one_run(cluster):
    step = "echo $SRANDOM >made"
    builds = [RawBuild(cluster.through(pod)).start(step, fromTemplate="base") for pod in cluster.replicas]
    assert [build.outcome() for build in builds] == [None, None]
    assert f"Build {builds[0].id} is identical" in builds[1].lines()[0]
    first, second = (sh(cluster.create(templateID=f"made:{build.id}"), "cat made") for build in builds)
    assert first == second != ""


def test_a_port_that_speaks_tls_is_reached(cluster):
    assert_tls_ports_work(cluster)


def test_a_reader_that_stalls_holds_back_the_guest(cluster):
    sandbox, replica = cluster.create(), cluster.replicas[0]
    flood = """
import os, socket
listener = socket.create_server(("", 8000))
if not os.fork():
    os.dup2(0, 1), os.dup2(0, 2)
    client = listener.accept()[0]
    client.recv(65536), client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n"), client.settimeout(3)
    sent = 0
    try:
        while sent < 200 << 20: sent += client.send(bytes(1 << 20))
    except TimeoutError: pass
    print(sent, file=open("/tmp/sent", "w"), flush=True)
    client.close()
"""
    sh(sandbox, 'python -c "$CODE"', envs={"CODE": flood})
    with socket.create_connection((replica.address, PORT), timeout=PATIENCE_SECONDS) as client:
        client.sendall(f"GET / HTTP/1.0\r\nHost: {sandbox.get_host(8000)}\r\n\r\n".encode())
        sent = int(wait_until(lambda: sh(sandbox, "cat /tmp/sent 2>/dev/null || true"), "the guest has given up"))
        assert sent < 48 * MIB
        assert client.makefile("rb").read().partition(b"\r\n\r\n")[2] == bytes(sent)


def test_pools_quotas_and_rate_limits_hold_across_the_cluster(cluster):
    def warm_vms():
        return sorted(name for (name,) in cluster.sql("SELECT id FROM spares WHERE is_ready"))

    one, other = map(cluster.through, cluster.replicas)
    one.api("PUT /pools/base", min_size=3)
    wait_until(lambda: [pool["ready"] for pool in other.api("GET /pools")["pools"]] == [3], "the pool is full")
    waiting = warm_vms()
    assert sum(worker["vms"] for worker in cluster.listed()) <= 3
    key = key_of_another_team(cluster, "few")
    one.api("PATCH /teams/few", quota={"running_sandboxes": 2})

    def create(server):
        return server.request("POST", "/v1/sandboxes", json={"template": "base"}, key=key)

    first = create(other).json()["id"]
    assert first in waiting
    with ThreadPoolExecutor(6) as pool:
        assert sorted(reply.status_code for reply in pool.map(create, [one, other] * 3)) == [201] + [429] * 5
    for sandbox in cluster.api("GET /sandboxes", key=key)["sandboxes"]:
        cluster.api(f"DELETE /sandboxes/{sandbox['id']}", key=key)
    other.api("PUT /pools/base", min_size=None)
    wait_until(lambda: len(warm_vms()) == 1, "the pool has shrunk")

    guests = [cluster.create_on(pod) for pod in cluster.workers]
    credential = one.add_credential("key", "a.test", rate_limit={"requests": 5, "seconds": 3600})
    other.api("POST /credentials/rotate-key")
    one.add_credential("another", "b.test")
    statuses = [sh(guest, "curl -so /dev/null -w '%{http_code}' https://a.test") for guest in guests * 4]
    assert statuses == ["200"] * 5 + ["429"] * 3
    assert sum(credential["value"] in str(request.headers) for request in cluster.world.requests) == 5
    records = other.api("GET /audit", params={"action": "inject"})["records"]
    assert {record["sandbox_id"] for record in records} >= {guest.sandbox_id for guest in guests}
    one.api(f"DELETE /credentials/{credential['id']}")
    assert [sh(guest, "curl -kso /dev/null -w '%{http_code}' https://a.test") for guest in guests] == ["200"] * 2
    assert credential["value"] not in str([request.headers for request in cluster.world.requests[5:]])


def test_sandboxes_on_both_workers_share_a_volume(cluster):
    volume, mounts = Volume.create("both"), [{"name": "both", "path": "/v"}]
    guests = [cluster.create_on(pod, volumeMounts=mounts) for pod in cluster.workers]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda guest: sh(guest, "for n in `seq 20`; do echo $HOSTNAME $n >>/v/log; done"), guests))
    expected = sorted(f"{guest.sandbox_id} {n}" for guest in guests for n in range(1, 21))
    assert sorted(volume.read_file("/log").splitlines()) == expected == sorted(sh(guests[0], "cat /v/log").splitlines())


def test_snapshots_of_a_suspended_sandbox_outlast_it_and_each_other(cluster):
    sandbox = cluster.create()
    word = start_counter(sandbox)
    sandbox.pause()
    first, second = (cluster.native(sandbox.sandbox_id, "snapshots", expect=201)["template"] for _ in range(2))
    assert cluster.state(sandbox.sandbox_id) == "suspended"
    sandbox.kill()
    assert Sandbox.delete_snapshot(first)
    assert visit(cluster, cluster.create(templateID=second).sandbox_id).text == f"{word} 1"


def test_the_bucket_holds_only_changes_and_damage_in_it_is_refused(cluster):
    wait_until(lambda: not cluster.s3.objects("saved"), "the bucket is empty")
    sandbox, word = cluster.create(), secrets.token_hex(8)
    sh(sandbox, f"yes {word} | head -c 64M >text; truncate -s 2G hole")
    sandbox.pause()
    (pack,) = (key for key in cluster.s3.objects("saved") if key.endswith(".pack"))
    # Of a disk of several GiB, 512 MiB of memory, and that text in both.
    assert pack.startswith("a/prefix/")
    sound = cluster.s3.get(pack)
    assert len(sound) < 100 * MIB

    cluster.s3.put(pack, sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:])
    for pod in cluster.workers:
        for folder in pod.stored_in("snapshots"):
            files.remove_tree(folder)
    assert "does not match its checksum" in cluster.native(sandbox.sandbox_id, "wake", expect=409)["message"]
    cluster.s3.put(pack, sound)
    assert sh(sandbox.connect(), "tail -n 2 text | head -n 1") == word
    sizes = {kind["kind"]: kind["size_bytes"] for kind in cluster.api("GET /storage")["kinds"]}
    assert sizes["sandboxes"] == len(sound)

    # Each of these is over a quarter of a worker's cache.
    pod = cluster.host_of(sandbox.sandbox_id)
    snapshots = [sandbox.create_snapshot().snapshot_id for _ in range(5)]
    assert 0 < len(pod.stored_in("snapshots")) < 5
    assert sh(cluster.create(templateID=snapshots[0]), "head -n 1 text") == word
