import pytest
from e2b import ALL_TRAFFIC, SandboxException


def test_egress_rules_are_kept_as_they_were_given(sdk):
    with sdk.create(network={"allow_out": ["192.0.2.7", "*.example.com"], "deny_out": [ALL_TRAFFIC]}) as sbx:
        network = sbx.get_info().network
        assert (network["allow_out"], network["deny_out"]) == (["192.0.2.7", "*.example.com"], [ALL_TRAFFIC])


@pytest.mark.parametrize("network", [{"allow_out": ["example.com"]}, {"deny_out": ["example.com"]}])
def test_a_domain_is_only_for_allowing_when_all_else_is_denied(sdk, network):
    with pytest.raises(SandboxException, match=r"^400"):
        sdk.create(network=network)
