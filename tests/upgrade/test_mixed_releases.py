"""During a cluster's upgrade, the first release's processes fail closed on what they do not understand."""

import asyncio
import json
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import IPv4Address

import pytest

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.access.rights import NO_LIMITS, KeyLimits, Role
from hullbox.domain.keys import hash_api_key, new_api_key
from hullbox.domain.network.egress import EgressProxy, Grant, NetworkPolicy
from hullbox.domain.network.host_service import ServiceTarget
from hullbox.domain.team import ApiKey, Team
from hullbox.rpc import grants
from hullbox.store.backends.selection import select_database
from hullbox.store.mapping.network import network_columns, network_from_columns
from hullbox.store.teams import TeamStore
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
AUTHENTICATION = """
import asyncio, json, pathlib, sys
from hullbox.domain.keys import hash_api_key
from hullbox.store.sqlite import Sqlite
from hullbox.store.teams import TeamStore

async def main(path, secrets):
    database = Sqlite(pathlib.Path(path))
    keys = [await TeamStore(database).key_with_hash(hash_api_key(secret)) for secret in secrets]
    print(json.dumps({key.id: key.is_admin for key in keys if key}))
    await database.close()

asyncio.run(main(*json.load(sys.stdin)))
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


def test_an_old_replica_does_not_know_a_restricted_key(run_in_first_release, tmp_path):
    rights = {role.value: (role, NO_LIMITS) for role in Role}
    rights["own"] = (Role.MEMBER, KeyLimits(own_sandboxes=True))
    rights["templates"] = (Role.MEMBER, KeyLimits(template_ids=("base",)))
    rights["demoted"] = (Role.ADMIN, NO_LIMITS)
    rights["promoted"] = (Role.VIEWER, NO_LIMITS)
    secrets = {name: new_api_key() for name in rights}
    layout = Layout(tmp_path)
    layout.state.mkdir()

    async def store_keys():
        database = select_database(Settings(data_dir=tmp_path))
        await database.migrate()
        store, now = TeamStore(database), datetime.now(UTC)
        await store.add(Team("team", "team", {}, now))
        for name, (role, limits) in rights.items():
            await store.add_key(
                ApiKey(name, "team", "team", "", "", role, now, limits=limits), hash_api_key(secrets[name])
            )
        await store.change_key("demoted", role=Role.VIEWER)
        await store.change_key("promoted", role=Role.MEMBER)
        await database.close()

    asyncio.run(store_keys())
    given = json.dumps([str(layout.database), list(secrets.values())]).encode()
    assert run_in_first_release(AUTHENTICATION, given) == {"admin": True, "member": False, "promoted": False}
