"""Two replicas record one sandbox, and give the same timeline."""

import pytest


@pytest.mark.manual
def test_what_each_replica_has_just_recorded_is_in_order_in_both(cluster):
    replicas = list(map(cluster.through, cluster.replicas))
    path = f"/sandboxes/{replicas[0].create().sandbox_id}"
    for number in range(4):
        replicas[number % 2].request("PUT", f"/v1{path}/files?path=/tmp/{number}", content=b"x")
    command = replicas[0].api(f"POST {path}/commands", 201, command="cat", stdin=True)["id"]
    replicas[1].request("POST", f"/v1{path}/commands/{command}/input?close=true", content=b"sent")
    assert "sent" in replicas[1].request("GET", f"/v1{path}/commands/{command}/events").text
    first, second = (replica.api(f"GET {path}/timeline")["entries"] for replica in reversed(replicas))
    assert first == second
    assert [entry["fields"].get("path") for entry in first[1:5]] == [f"/tmp/{number}" for number in range(4)]
    assert (first[-1]["fields"]["exit_code"], first[-1]["fields"]["output_withheld"]) == (0, "stdin")
