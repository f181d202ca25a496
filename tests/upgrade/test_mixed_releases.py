"""During a cluster's upgrade, the first release's processes fail closed on a policy that they do not understand."""

import json
import subprocess
from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from hullbox.domain.network.egress import EgressProxy, Grant, NetworkPolicy
from hullbox.domain.network.host_service import ServiceTarget
from hullbox.rpc import grants
from hullbox.store.mapping.network import network_columns, network_from_columns
from tests.upgrade import first_release

OPEN = NetworkPolicy(allow=("a.test",), version=3, identity_tokens={"main": "sts.test"})
PROXIED = replace(OPEN, proxy=EgressProxy("socks.test", 1080, "me", password_id="id"))
# These programs read and write as the first release's gateway and replica do.
GATEWAY = """
import sys
from hullbox.gateway.daemon import _GRANT, pb
sys.stdout.buffer.write(_GRANT.dump_json(_GRANT.validate_json(pb.AttachRequest.FromString(sys.stdin.buffer.read()).grant)))
"""
REPLICA = """
import sys
from hullbox.store.sandboxes import _NETWORK
sys.stdout.buffer.write(_NETWORK.dump_json(_NETWORK.validate_json(sys.stdin.read())))
"""


@pytest.fixture(scope="module")
def run_in_first_release():
    with first_release.without_later_settings():
        python = first_release.install().with_name("python")

    def run(program, given):
        return json.loads(
            subprocess.run([python, "-Ic", program], input=given, stdout=subprocess.PIPE, check=True).stdout
        )

    return run


@pytest.mark.parametrize(("policy", "understood"), [(OPEN, (True, ["a.test"])), (PROXIED, (False, []))])
def test_an_old_gateway_allows_nothing_rather_than_bypass_a_proxy(run_in_first_release, policy, understood):
    request = grants.attach_request("box", "", Grant("team", policy))
    seen = run_in_first_release(GATEWAY, request.SerializeToString())["policy"]
    assert (seen["internet"], seen["allow"]) == understood
    assert grants.read_request(request)[0].policy == policy


def test_an_old_gateway_learns_nothing_of_a_service_and_serves_the_rest(run_in_first_release):
    service = ServiceTarget("llm", IPv4Address("127.0.0.1"), 11434)
    grant = Grant("team", NetworkPolicy(internet=False, allow=("a.test", service.host)), services=(service,))
    request = grants.attach_request("box", "", grant)
    seen = run_in_first_release(GATEWAY, request.SerializeToString())
    assert (seen["policy"]["allow"], "127.0.0.1" in str(seen)) == (["a.test", service.host], False)
    assert grants.read_request(request)[0] == grant


@pytest.mark.parametrize(("policy", "understood"), [(OPEN, (True, ["a.test"])), (PROXIED, (False, []))])
def test_an_old_replica_neither_bypasses_a_proxy_nor_loses_an_option(run_in_first_release, policy, understood):
    columns = network_columns(policy)
    rewritten = run_in_first_release(REPLICA, json.dumps(columns["network"]).encode())
    assert (rewritten["internet"], rewritten["allow"]) == understood
    assert network_from_columns(rewritten, columns["extended_network"]) == policy

    updated = rewritten | {"internet": False, "allow": ["b.test"], "version": 4}
    expected = replace(policy, internet=False, allow=("b.test",), version=4)
    assert network_from_columns(updated, columns["extended_network"]) == expected
