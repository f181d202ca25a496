"""A trace crosses a worker's relay, and the replicas take up a renewed certificate from their secret."""

import json
from contextlib import closing, contextmanager

import pytest

from tests.harness.cluster.cluster import PORT
from tests.harness.cluster.network import HUB
from tests.harness.tls import Pair, TlsClient, shown_at
from tests.harness.traces import Collector, new_trace
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.manual


@contextmanager
def reinstalled(cluster, pods, values=None, **settings):
    """Upgrade the chart with those values and settings, replace those pods, and undo both at the end."""

    def roll(**settings):
        cluster.install(**settings)
        for pod in pods:
            assert pod.stop() == 0
        cluster.start()

    usual_values = cluster.values
    cluster.values = usual_values | (values or {})
    try:
        roll(**settings)
        yield
    finally:
        cluster.kill_sandboxes()
        cluster.values = usual_values
        roll()


def test_a_trace_crosses_the_relay(cluster):
    pods = [*cluster.workers, *cluster.replicas]
    with closing(Collector(HUB)) as collector, reinstalled(cluster, pods, tracing_endpoint=collector.url):
        trace_id, header = new_trace()
        sandbox_id = cluster.create().sandbox_id
        for action in ("suspend", "wake"):
            cluster.api(f"POST /sandboxes/{sandbox_id}/{action}", headers=header, memory=True)
        native = "api:POST /v1/sandboxes/{id}"
        suspend, wake = f"{native}/suspend > api:sandbox.suspend", f"{native}/wake > api:sandbox.wake"
        collector.await_chains(
            trace_id,
            f"{suspend} > api:database.write",
            f"{suspend} > api:Worker/Suspend > worker:Worker/Suspend > worker:snapshot.upload",
            f"{wake} > api:Worker/Wake > worker:Worker/Wake > worker:vm.restore",
        )


def test_the_replicas_serve_their_secrets_certificate_and_follow_its_renewal(cluster):
    def store(pair):
        data = {"tls.crt": pair.chain, "tls.key": pair.key}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "public"}, "stringData": data}
        cluster.kubernetes.run("kubectl", "apply", "--filename=-", given=json.dumps(secret))

    first, second = Pair.new(), Pair.new()
    addresses = [(pod.address, PORT) for pod in cluster.replicas]
    store(first)
    with reinstalled(cluster, cluster.replicas, {"api": {"tlsSecret": "public"}}), TlsClient(addresses[0]) as earlier:
        (container,) = cluster.kubernetes.get("deployment", "hullbox-api")["spec"]["template"]["spec"]["containers"]
        assert [mount for mount in container["volumeMounts"] if "subPath" in mount] == []
        assert (earlier.certificate, earlier.status_of("/health")) == (first.der, 200)
        store(second)
        for pod in cluster.replicas:
            pod.update_secrets()
        wait_until(
            lambda: earlier.status_of("/health") == 200 and set(map(shown_at, addresses)) == {second.der},
            "both show the new certificate",
        )
        assert earlier.status_of("/health") == 200
