"""Admins filter, page and export the action log."""

import csv
import io
import json
from unittest import mock

import pytest

from hullbox.api.routes import actions as routes
from tests.harness.in_memory.installation import OTHER_TEAM


async def test_each_filter_and_paging(admin, other_team, clock, raw_request, actions):
    key = await admin.expect(201, "POST /v1/keys", json={"name": "ci"})
    await clock.advance(1)
    await other_team.expect(403, "POST /v1/keys")
    await clock.advance(1)
    await raw_request(admin, "POST /v1/teams", {"name": "red"}, peer="2001:db8::1")
    first, second, third = await actions()
    for filters, expected in (
        ({"team": "other"}, [second]),
        ({"team": OTHER_TEAM}, [second]),
        ({"key_id": first["key_id"]}, [first, third]),
        ({"action": "key.create"}, [first, second]),
        ({"action": "key.create", "result": "succeeded"}, [first]),
        ({"target": key["id"]}, [first]),
        ({"target_name": "red"}, [third]),
        ({"source_address": "2001:DB8:0::1"}, [third]),
        ({"since": second["at"]}, [second, third]),
        ({"until": second["at"]}, [first]),
    ):
        assert await actions(**filters) == expected, filters
    page = await admin.expect(200, "GET /v1/actions?limit=2")
    rest = await admin.expect(200, "GET /v1/actions", params={"after": page["next"]})
    assert (page["actions"], rest) == ([third, second], {"actions": [first], "next": None})


async def test_a_bad_filter_is_named(admin):
    for query in ("action=key.make", "source_address=here", "result=ok", "after=x", "since=today", "target=%00"):
        error = await admin.expect(400, f"GET /v1/actions?{query}")
        assert error["message"].startswith(query.partition("=")[0] + ":")


@pytest.mark.parametrize("form", ["jsonl", "csv"])
async def test_an_export_has_every_record_and_text_stays_text(admin, actions, form):
    names = ["=1+1", '@SUM(1),"', "é\u2028", "-2", "plain"]
    for name in names:
        await admin.expect(201, "POST /v1/keys", json={"name": name})
    await admin.expect(201, "POST /v1/teams", json={"name": "red"})
    with mock.patch.object(routes, "_EXPORT_PAGE_SIZE", 2):
        reply = await admin.request("GET /v1/actions/export", params={"format": form, "action": "key.create"})
    records = await actions(action="key.create")
    if form == "jsonl":
        assert [json.loads(line) for line in reply.text.splitlines()] == records
        return
    rows = list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))
    assert [row["target_name"] for row in rows] == ["'=1+1", "'@SUM(1),\"", "é\u2028", "'-2", "plain"]
    assert [(list(row), row["at"], json.loads(row["details"])) for row in rows] == [
        (list(record), record["at"], record["details"]) for record in records
    ]


async def test_a_sandboxs_name_finds_the_changes_that_gave_only_its_id(admin, actions):
    """E2B's SDKs and the command line send the id."""
    sandbox_id = (await admin.expect(201, "POST /v1/sandboxes", json={"name": "web"}))["id"]
    await admin.expect(204, f"POST /sandboxes/{sandbox_id}/timeout", json={"timeout": 500})
    await admin.expect(200, f"PUT /v1/sandboxes/{sandbox_id}/network", json={"default": "deny"})
    await admin.expect(204, f"DELETE /v1/sandboxes/{sandbox_id}")
    found = [record["action"] for record in await actions(target_name="web")]
    assert found == ["sandbox.create", "sandbox.update", "sandbox.set_network", "sandbox.delete"]
