import pytest
from e2b import ALL_TRAFFIC, SandboxException, SandboxNotFoundException

from support.target import UNKNOWN_SANDBOX


def test_an_update_replaces_every_egress_rule(sdk):
    rules = {"api.example.com": [{"transform": {"headers": {"X-Team": "blue"}}}]}
    with sdk.create(network={"allow_out": ["192.0.2.7"], "deny_out": [ALL_TRAFFIC]}) as sbx:
        sbx.update_network({"deny_out": ["192.0.2.0/24"], "rules": rules})
        with pytest.raises(SandboxException, match=r"^400"):
            sbx.update_network({"deny_out": ["example.com"]})
        network = sbx.get_info().network
        assert (network.get("allow_out") or [], network["deny_out"], network["rules"]) == ([], ["192.0.2.0/24"], rules)
    with pytest.raises(SandboxNotFoundException):
        sdk.Sandbox.update_network(UNKNOWN_SANDBOX, {})


def test_dns_servers_are_kept_until_an_update_leaves_them_out(sdk):
    rules = {"allow_out": ["example.com"], "deny_out": [ALL_TRAFFIC]}
    with sdk.create(network=rules | {"dns_servers": ["192.0.2.53"]}) as sbx:
        assert sbx.get_info().network["dns_servers"] == ["192.0.2.53"]
        sbx.update_network(rules | {"dns_servers": []})
        assert sbx.get_info().network["dns_servers"] == []
        sbx.update_network(rules)
        assert "dns_servers" not in sbx.get_info().network


@pytest.mark.parametrize(
    "network",
    [
        {"dns_servers": ["dns.test"]},
        {"egress_proxy": {"address": "proxy.test"}},
        {"egress_proxy": {"address": "proxy.test:1080", "password": "without a user name"}},
    ],
    ids=["dns name", "no port", "no user name"],
)
def test_a_bad_dns_server_or_proxy_is_refused(sdk, network):
    with pytest.raises(SandboxException, match=r"^400"):
        sdk.create(network=network)
