"""Every replica reports what each worker has measured."""

import httpx

from tests.harness.monitoring import samples_in
from tests.harness.waiting import wait_until

METRICS_PORT = 4857


def test_each_replica_has_the_memory_of_every_worker_and_the_expiry_of_its_own_certificates(cluster):
    def scrape(replica, name, label):
        page = httpx.get(f"http://{replica.address}:{METRICS_PORT}/metrics", trust_env=False, timeout=30).text
        return {one.labels[label]: one.value for one in samples_in(page) if one.name == name}

    cluster.create()
    workers = {worker["name"] for worker in cluster.api("GET /workers")["workers"]}
    memory_mib = sum(worker["memory_mib"] for worker in cluster.api("GET /workers")["workers"])
    assert cluster.api("GET /workers/history")["samples"][-1]["memory_mib"] == memory_mib
    for replica in cluster.replicas:
        assert scrape(replica, "hullbox_worker_available_memory_bytes", "worker").keys() == workers
        expiries = scrape(replica, "hullbox_certificate_expiry_timestamp_seconds", "certificate")
        assert expiries.keys() == {"server", "cluster", "cluster_ca"}
    wait_until(
        lambda: any(scrape(cluster.replicas[0], "hullbox_worker_vm_memory_bytes", "worker").values()),
        "a worker has reported the sandbox's memory",
    )
