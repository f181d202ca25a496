"""All replicas sign identity tokens with the same keys, and any of them can give a gateway a proxy's password."""

from tests.harness.identity import last_token, token_options, verified
from tests.harness.sealed import socks
from tests.harness.sealed.world import A
from tests.harness.work import sh


def test_a_token_from_one_replica_is_verified_with_the_keys_of_the_other(cluster, tmp_path):
    one, other = map(cluster.through, cluster.replicas)
    options = token_options("a.test")
    proxy = {"address": f"{socks.NAME}:{socks.PORT}", "username": socks.USER, "password": socks.PASSWORD}
    options["network"]["egressProxy"] = proxy
    with socks.running(cluster.world, tmp_path) as proxy_server:
        sandbox = one.create(**options)
        sh(sandbox, "curl -fsS https://a.test")
        first = last_token(cluster.world)
        assert verified(other, first)["iss"] == cluster.url

        one.api("POST /credentials/rotate-key")
        other.api("POST /identity/rotate-key")
        sh(sandbox, "curl -fsS https://a.test")
        second = last_token(cluster.world)
        assert first != second
        assert [verified(one, token)["sandbox_id"] for token in (first, second)] == [sandbox.sandbox_id] * 2
        assert proxy_server.destinations() == [f"{A}:443"] * 2
