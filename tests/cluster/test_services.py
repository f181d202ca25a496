"""A named service works on every worker, whichever replica is told of it."""

from hullbox.config.address import Address
from hullbox.config.settings import Settings
from tests.harness.cluster.network import HUB
from tests.harness.work import sh

HOST = "llm.hullbox.internal"


def test_a_service_is_granted_through_one_replica_and_revoked_through_the_other(cluster):
    one, other = map(cluster.through, cluster.replicas)
    relay_port = Address.parse(Settings.model_fields["cluster_listen"].default).port
    refusal = one.api("POST /services", 400, name="relay", address=cluster.workers[1].address, port=relay_port)
    assert "Hullbox's own ports" in refusal["message"]
    guests = [cluster.create_on(pod, network={"allowOut": [HOST]}) for pod in cluster.workers]
    one.api("POST /services", name="llm", address=HUB, port=80, teams=["default"])
    credential = other.add_credential("llm", HOST)
    try:
        assert [sh(guest, f"curl -s http://{HOST}") for guest in guests] == ["ok"] * 2
        assert [one["authorization"] for one in cluster.world.requests] == [[f"Bearer {credential['value']}"]] * 2
        for guest in guests:
            records = other.api("GET /audit", params={"sandbox_id": guest.sandbox_id, "kind": "outcome"})["records"]
            assert [record["status"] for record in records] == [200]
        other.api("DELETE /services/llm/teams/default")
        assert [sh(guest, f"curl -fs http://{HOST} || echo refused") for guest in guests] == ["refused"] * 2
    finally:
        one.api(f"DELETE /credentials/{credential['id']}")
        one.api("DELETE /services/llm")
