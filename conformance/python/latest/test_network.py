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
