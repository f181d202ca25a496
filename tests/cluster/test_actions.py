"""Both replicas write one action log, and each shows all of it."""


def test_what_is_done_through_one_replica_is_in_the_log_of_the_other(cluster):
    one, other = map(cluster.through, cluster.replicas)
    sandbox = one.api("POST /sandboxes", name="logged")
    other.api("PATCH /sandboxes/logged", timeout_seconds=500)
    one.api("DELETE /sandboxes/logged")
    for replica in (one, other):
        records = replica.api("GET /actions", params={"target": sandbox["id"], "result": "succeeded"})["actions"]
        assert [record["action"] for record in records] == ["sandbox.delete", "sandbox.update", "sandbox.create"]
        assert all(record["source_address"] and record["target_name"] == "logged" for record in records)
