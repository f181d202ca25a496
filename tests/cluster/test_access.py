"""Names, SSH and forwarded ports work through any replica."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.access import REVERSING_SERVER, SshClient, assert_reverses, connect, forwarding


@pytest.mark.manual
def test_replicas_agree_on_a_name_and_each_reaches_its_sandbox(cluster, tmp_path):
    one, other = map(cluster.through, cluster.replicas)
    body = {"name": "shared", "if_exists": "reuse"}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda each: each.request("POST", "/v1/sandboxes", json=body), [one, other] * 2))
    assert sorted(reply.status_code for reply in replies) == [200, 200, 200, 201]
    assert len({reply.json()["id"] for reply in replies}) == 1

    SshClient(one, tmp_path).run("ssh", "shared.hullbox", "python3", data=REVERSING_SERVER.encode())
    with forwarding(other, "shared", 7000) as (_, port):
        assert_reverses(connect(port), 3_000_000)
