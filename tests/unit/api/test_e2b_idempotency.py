"""A request to E2B's routes that is repeated with its Idempotency-Key takes effect once."""

import asyncio
import gzip

import pytest

from hullbox.domain.errors import UnknownOutcomeError
from hullbox.domain.idempotency import RequestKey, SavedReply
from tests.harness.in_memory.installation import TEAM

KEY = {"Idempotency-Key": "once"}


async def test_a_repeat_gets_the_first_reply_and_another_request_gets_409(admin, installation):
    sandbox = await installation.create()
    for route, status, body, change in (
        (f"POST /sandboxes/{sandbox.id}/fork", 201, {"timeout": 600}, {"count": 2}),
        (f"POST /sandboxes/{sandbox.id}/snapshots", 201, {"name": "saved"}, {"name": "other"}),
        ("POST /templates/tags", 201, {"target": "saved", "tags": ["a"]}, {"tags": ["b"]}),
        ("POST /v3/templates", 202, {"name": "app"}, {"cpuCount": 1}),
        ("POST /secrets", 201, {"name": "token", "value": "1"}, {"name": "other"}),
    ):
        first, second = await asyncio.gather(*(admin.expect(status, route, json=body, headers=KEY) for _ in range(2)))
        assert first == second
        refusal = await admin.expect(409, route, json=body | change, headers=KEY)
        assert refusal["error_code"] == "idempotency_request_mismatch"
    assert len(await installation.sandboxes()) == 2
    assert installation.query("SELECT (SELECT count(*) FROM builds), (SELECT count(*) FROM tag_history)") == [(2, 0)]
    await admin.expect(409, "POST /sandboxes/another/fork", json={"timeout": 600}, headers=KEY)


async def test_a_key_is_one_teams_survives_no_refusal_and_ignores_a_secrets_value(admin, other_team):
    await admin.expect(400, "POST /secrets", json={"name": "not a name", "value": "1"}, headers=KEY)
    await admin.expect(400, "POST /secrets", json={"name": "a", "value": "1"}, headers={"Idempotency-Key": "a b"})
    zipped = gzip.compress(b'{"value": "1", "name": "a"}')
    first = await admin.expect(201, "POST /secrets", content=zipped, headers=KEY | {"Content-Encoding": "gzip"})
    assert await admin.expect(201, "POST /secrets", json={"name": "a", "value": "2"}, headers=KEY) == first
    others = await other_team.expect(201, "POST /secrets", json={"name": "a", "value": "1"}, headers=KEY)
    assert others["secretID"] != first["secretID"]


async def test_a_request_that_a_crash_interrupted_is_not_run_again_until_its_key_expires(installation, clock):
    key = RequestKey(TEAM, "fork", "once")
    runs = []

    async def work():
        runs.append(1)
        return SavedReply(201, b"{}")

    with installation.crashing_before_step(2):
        await installation.engine.keyed_requests.run_once(key, "digest", work)
    await installation.crash_engine()
    await installation.start_engine()
    with pytest.raises(UnknownOutcomeError):
        await installation.engine.keyed_requests.run_once(key, "digest", work)
    assert len(runs) == 1

    await clock.jump(25 * 3600)
    await installation.engine.keyed_requests.run_once(key, "digest", work)
    assert len(runs) == 2
