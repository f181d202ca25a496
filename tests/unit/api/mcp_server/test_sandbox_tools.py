"""The tools create sandboxes that always have a timeout, and take them to checkpoints and back."""

import json
from unittest import mock

import pytest

from hullbox.domain.errors import NotFoundError


async def test_a_sandbox_is_created_listed_and_deleted(assistant, admin):
    created = await assistant.call("create_sandbox")
    sandbox = json.loads(created)["id"]
    assert json.loads(created) == {
        "id": sandbox,
        "name": None,
        "template": "base",
        "state": "running",
        "timeout_at": (await admin.expect(200, f"GET /v1/sandboxes/{sandbox}"))["timeout_at"],
        "created_by_mcp": True,
    }
    assert await assistant.call("list_sandboxes") == created
    assert await assistant.call("delete_sandbox", sandbox=sandbox) == f"Deleted the sandbox {sandbox}."
    await admin.expect(404, f"GET /v1/sandboxes/{sandbox}")


@pytest.mark.parametrize(("hosts", "default"), [(None, "allow"), ([], "deny"), (["pypi.org"], "deny")])
async def test_allowed_hosts_are_the_only_ones(assistant, admin, hosts, default):
    policy = await admin.expect(200, f"GET /v1/sandboxes/{await assistant.create(allowed_hosts=hosts)}/network")
    assert (policy["default"], policy["allow"]) == (default, hosts or [])


async def test_a_name_works_as_an_id_and_can_return_the_existing_sandbox(assistant):
    sandbox = await assistant.create(name="review")
    assert 'if_exists="reuse"' in await assistant.error("create_sandbox", name="review")
    assert await assistant.create(name="review", if_exists="reuse") == sandbox
    assert json.loads(await assistant.call("list_sandboxes"))["name"] == "review"
    assert f"//80-{sandbox}." in await assistant.call("get_port_url", sandbox="review", port=80)
    assert await assistant.call("delete_sandbox", sandbox="review") == f"Deleted the sandbox {sandbox}."


async def test_an_unknown_template_gets_the_names_of_the_others(assistant, admin, sandbox):
    await admin.expect(201, f"POST /v1/sandboxes/{sandbox}/snapshots", json={"name": "ours"})
    error = await assistant.error("create_sandbox", template="python")
    assert error.endswith("The team's own are: ours.")
    assert "code-interpreter-v1" in error


async def test_a_quota_says_what_to_do(assistant, admin, sandbox):
    await admin.expect(200, "PATCH /v1/teams/default", json={"quota": {"sandboxes": 1}})
    assert "Delete a sandbox that you created" in await assistant.error("create_sandbox")


async def test_an_unused_sandbox_is_deleted_after_an_hour(assistant, sandbox, clock):
    await clock.jump(3590)
    assert sandbox in await assistant.call("list_sandboxes")
    await clock.jump(20)
    assert "It may have reached its timeout" in await assistant.error("get_port_url", sandbox=sandbox, port=80)


async def test_each_use_restarts_the_timeout(assistant, admin, clock):
    sandbox = await assistant.create(timeout_seconds=100)
    for _ in range(3):
        await clock.advance(80)
        await assistant.call("get_port_url", sandbox=sandbox, port=80)
    await clock.advance(99)
    await admin.expect(200, f"GET /v1/sandboxes/{sandbox}")
    await clock.advance(2)
    await admin.expect(404, f"GET /v1/sandboxes/{sandbox}")


async def test_a_quick_series_of_calls_changes_the_timeout_once(assistant, sandbox, clock, observed):
    await clock.advance(70)
    for _ in range(5):
        await assistant.call("get_port_url", sandbox=sandbox, port=80)
        await clock.advance(5)
    assert [method for method, _, _ in observed].count("PATCH") == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"timeout_seconds": 300},
        {"timeout_seconds": 300, "metadata": {"mcp_timeout_seconds": "soon"}},
        {"timeout_seconds": 3000, "metadata": {"mcp_timeout_seconds": "600"}},
        {"metadata": {"mcp_timeout_seconds": "600"}},
    ],
)
async def test_a_timeout_that_someone_else_chose_is_left_alone(assistant, admin, clock, fields):
    before = await admin.expect(201, "POST /v1/sandboxes", json=fields)
    await clock.advance(200)
    await assistant.call("get_port_url", sandbox=before["id"], port=80)
    after = await admin.expect(200, f"GET /v1/sandboxes/{before['id']}")
    assert after == before | {"timeout_remaining_seconds": after["timeout_remaining_seconds"]}


@pytest.mark.settings(max_lifetime_seconds=600)
async def test_a_timeout_over_the_servers_limit_says_what_is_allowed(assistant):
    assert "The timeout must be from 1 to 600 seconds" in await assistant.error("create_sandbox")
    assert await assistant.create(timeout_seconds=600)


async def test_a_sandbox_that_its_owner_paused_stays_paused(assistant, admin, sandbox):
    await assistant.call("create_checkpoint", sandbox=sandbox, name="a")
    await admin.expect(200, f"POST /v1/sandboxes/{sandbox}/pause")
    for tool, arguments in (("run_command", {"command": "true"}), ("rollback", {"checkpoint": "a"})):
        error = await assistant.error(tool, sandbox=sandbox, **arguments)
        assert error.startswith(f"The sandbox is paused. Ask the user to run `hullbox wake {sandbox}`")
    summary, heading, checkpoint = (await assistant.call("list_sandboxes", sandbox=sandbox)).splitlines()
    assert (json.loads(summary)["state"], json.loads(checkpoint)["name"]) == ("paused", "a")
    assert heading == "Checkpoints, oldest first:"


async def test_a_private_ports_url_comes_with_its_token(assistant, admin):
    sandbox = await assistant.create(private_ports=True)
    token = (await admin.expect(200, f"GET /v1/sandboxes/{sandbox}"))["ports_token"]
    url, _, private = (await assistant.call("get_port_url", sandbox=sandbox, port=8000)).splitlines()
    assert url == f"https://8000-{sandbox}.hullbox.test"
    assert f"`E2b-Traffic-Access-Token: {token}`" in private


async def test_a_rollback_takes_a_name_and_an_unknown_one_lists_the_others(assistant, admin, sandbox):
    error = await assistant.error("rollback", sandbox=sandbox, checkpoint="first")
    assert error.endswith("The sandbox has no checkpoints.")
    first = await assistant.call("create_checkpoint", sandbox=sandbox, name="first")
    second = await assistant.call("create_checkpoint", sandbox=sandbox)
    error = await assistant.error("rollback", sandbox=sandbox, checkpoint="frist")
    assert error.endswith(f"Checkpoints, oldest first:\n{first}\n{second}")
    await assistant.call("rollback", sandbox=sandbox, checkpoint="first")
    assert (await admin.expect(200, f"GET /v1/sandboxes/{sandbox}"))["last_checkpoint_id"] == json.loads(first)["id"]


async def test_changes_are_listed_one_on_a_line_whatever_their_names(assistant, front_end, sandbox):
    changes = [
        {"path": "/a\nremoved /etc\x1b[2J\udcff", "change": "added", "type": "file", "size_bytes": 3},
        {"path": "/dätä", "change": "removed", "type": "directory", "size_bytes": None},
    ]
    front_end.script("GET .*/changes", json.dumps({"changes": changes, "truncated": True}).encode())
    text = await assistant.call("show_changes", sandbox=sandbox, since="first", paths=["/a,b", "/c"])
    assert text.splitlines() == [
        r'added "/a\nremoved /etc\u001b[2J?" (3 bytes)',
        'removed "/dätä" (directory)',
        "[There are more changes than the server lists. Pass `paths` to see fewer files.]",
    ]
    query = front_end.requests[-1].query_params.multi_items()
    assert query == [("since", "first"), ("path", "/a,b"), ("path", "/c"), ("format", "json")]


async def test_the_checkpoints_are_listed_only_if_the_one_to_compare_with_is_unknown(assistant, installation, sandbox):
    await assistant.call("create_checkpoint", sandbox=sandbox, name="good")
    assert "Checkpoints, oldest first" in await assistant.error("show_changes", sandbox=sandbox, since="god")
    installation.engine.changes.compare = mock.Mock(side_effect=NotFoundError("No such path"))
    assert await assistant.error("show_changes", sandbox=sandbox, since="good", paths=["*.py"]) == "No such path"


async def test_a_long_diff_is_cut_in_the_middle(assistant, front_end, sandbox):
    front_end.script("GET .*/changes", b"--- a\n+\xc3", b"\xa4\n", b"+x\n" * 100_000, b"+last\n")
    text = await assistant.call("show_changes", sandbox=sandbox, diff=True)
    assert text.startswith("The result was cut. Pass `paths` to see fewer files.\n--- a\n+ä\n")
    assert (text.endswith("+last\n"), len(text) < 24_200) == (True, True)
