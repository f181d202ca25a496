"""Every replica reports the usage of every worker's sandboxes."""

import pytest

from tests.harness.work import sh


@pytest.mark.manual
def test_both_replicas_report_the_traffic_and_the_time_of_both_workers(cluster):
    network = {"allowOut": ["a.test"], "denyOut": ["0.0.0.0/0"]}
    guests = [cluster.create_on(pod, network=network, metadata={"job": "both"}) for pod in cluster.workers]
    assert [sh(guest, "curl -s -d 12345 http://a.test") for guest in guests] == ["ok"] * 2
    cluster.kill_sandboxes()

    figures = []
    for replica in map(cluster.through, cluster.replicas):
        rows = replica.api("GET /usage", params={"group_by": "metadata.job"})["rows"]
        (row,) = [row for row in rows if row["metadata"] == {"job": "both"}]
        figures.append((row["vcpu_seconds"], row["egress_sent_bytes"], row["egress_received_bytes"]))
    assert figures[0] == figures[1]
    vcpu_seconds, sent_bytes, received_bytes = figures[0]
    assert vcpu_seconds > 0
    assert sent_bytes >= 2 * len("12345")
    assert received_bytes >= 2 * len("ok")
