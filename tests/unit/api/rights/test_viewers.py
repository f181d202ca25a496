"""No reply to a viewer holds a secret, and no read of a viewer's counts as a use of a sandbox."""

import asyncio
import re
from dataclasses import replace
from unittest import mock

import pytest

from hullbox.agent_client.history import GuestEvent
from hullbox.domain.access.rights import Role
from hullbox.domain.network.egress import AuditRecord
from hullbox.domain.sandboxes.sandbox import Event
from hullbox.domain.templates.template import BuildFailure, BuildStatus, LogLine
from hullbox.domain.timeline.entries import Entry, NewEntry
from hullbox.store.builds import BuildStore
from hullbox.store.network.audit import AuditStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.templates import TemplateStore
from hullbox.store.timeline.writers import TimelineWriterStore
from hullbox.web.rights.kinds import KeyRight
from hullbox.web.rights.table import RIGHTS
from tests.harness.in_memory.installation import TEAM

READS = [route for route, right in RIGHTS.items() if isinstance(right, KeyRight) and right.role == Role.VIEWER]
MARKER = re.compile(r"marker-[a-z]+")
SANDBOX = {
    "templateID": "base",
    "timeout": 3600,
    "secure": True,
    "autoPause": True,
    "autoResume": {"enabled": True},
    "envVars": {"TOKEN": "marker-env"},
    "network": {
        "allowPublicTraffic": False,
        "rules": {"a.test": [{"transform": {"headers": {"X-Key": "marker-header"}}}]},
        "egressProxy": {"address": "socks.test:1080", "username": "marker-login", "password": "marker-password"},
    },
}
WEBHOOK = {
    "name": "hook",
    "url": "https://a.test/marker-url",
    "events": ["sandbox.lifecycle.killed"],
    "signatureSecret": "marker-signature",
    "enabled": False,
}


async def plant_what_guests_write(installation, sandbox_id, build):
    now = installation.clock.now
    installation.worker.recording.events[:] = [
        GuestEvent(unix_seconds=1, message="Process started", fields={"pid": "7", "command": "echo marker-argv"}),
        GuestEvent(unix_seconds=2, message="marker-line", fields={"token": "marker-field"}),
    ]
    output = {"command": "A=marker-command env", "stdout": {"start": "marker-output"}, "traceback": "marker-traceback"}
    output["code"] = "marker-code"
    lines = ["[1/2] RUN echo marker-step", "marker-log", "[2/9] marker-progress"]
    async with installation.database() as database:
        await SandboxStore(database).add_event(sandbox_id, Event(now, "warn", "After the boot: marker-console"))
        await TimelineWriterStore(database, "test").add(
            [NewEntry(TEAM, sandbox_id, Entry(now, "command", "ended", output))], now
        )
        request = AuditRecord(
            "uid", now, TEAM, sandbox_id, "request", "allow", "a.test", details={"path": "/marker-path"}
        )
        await AuditStore(database).add([request])
        await BuildStore(database).add_lines(build["buildID"], 0, [LogLine(now, "info", "1", line) for line in lines])
        templates = TemplateStore(database)
        waiting = await templates.build(build["templateID"], build["buildID"])
        failed = replace(waiting, status=BuildStatus.FAILED, failure=BuildFailure("marker-failure", "1"))
        await templates.save_build_if_status(failed, BuildStatus.WAITING)


@pytest.fixture
def planted(installation, admin, runner):
    """One of everything, with markers in place of secrets. This gives the ids by the path's segment, and the tokens."""

    async def plant():
        sandbox = await admin.expect(201, "POST /sandboxes", json=SANDBOX)
        path = f"/v1/sandboxes/{sandbox['sandboxID']}"
        await admin.expect(201, f"POST {path}/snapshots", json={"name": "app"})
        build = await admin.expect(202, "POST /v3/templates", json={"name": "app"})
        volume = await admin.expect(201, "POST /volumes", json={"name": "data"})
        secret = await admin.expect(201, "POST /secrets", json={"name": "api", "value": "marker-secret"})
        await admin.expect(
            201, "POST /v1/services", json={"name": "db", "address": "10.0.0.1", "port": 1, "teams": ["default"]}
        )
        await plant_what_guests_write(installation, sandbox["sandboxID"], build)
        ids = {
            "sandboxes": sandbox["sandboxID"],
            "checkpoints": (await admin.expect(201, f"POST {path}/checkpoints"))["id"],
            "builds": build["buildID"],
            "volumes": volume["volumeID"],
            "webhooks": (await admin.expect(201, "POST /events/webhooks", json=WEBHOOK))["id"],
            **dict.fromkeys(("templates", "aliases"), "app"),
            **dict.fromkeys(("secrets", "credentials"), secret["name"]),
            "tags": "default",
            "teams": TEAM,
            "services": "db",
            "uploads": "a" * 64,
        }
        return ids, [sandbox["envdAccessToken"], sandbox["trafficAccessToken"], volume["token"]]

    return runner.run(plant())


async def read_everything(admin, client, ids, clock):
    """Return the text of every reply. Revoking the key is what ends the streams."""
    queries = {
        "/v1/events": "after=0",
        "/suggestion": f"sandbox_id={ids['sandboxes']}",
        "/sandboxes/metrics": f"sandbox_ids={ids['sandboxes']}",
        "/exists": "tag=default",
        "/max": "metric=concurrent_sandboxes",
    }
    replies, streams = [], []
    for route in READS:
        query = next((query for end, query in queries.items() if route.endswith(end)), "")
        request = client.request(
            re.sub(r"(\w+)/{\w+}", lambda match: f"{match[1]}/{ids[match[1]]}", route) + f"?{query}"
        )
        if route.endswith("/events"):
            streams.append(asyncio.create_task(request))
        else:
            replies.append(await request)
    await clock.advance(2)
    await admin.expect(200, f"DELETE /v1/keys/{client.id}")
    replies += await asyncio.gather(*streams)
    assert [reply.url.path for reply in replies if reply.status_code != 200] == [f"/v1/uploads/{ids['uploads']}"]
    return "\n".join(f"{reply.headers} {reply.text}" for reply in replies)


async def test_no_reply_to_a_viewer_holds_a_secret_and_no_read_reaches_the_guest(
    installation, admin, new_key, planted, clock
):
    ids, tokens = planted
    with mock.patch.object(installation.engine.guests, "_socket", side_effect=AssertionError("The guest was dialled")):
        text = await read_everything(admin, await new_key(role="viewer"), ids, clock)
    assert (MARKER.findall(text), [token for token in tokens if token in text]) == ([], [])
    for shown in (
        '"pid":"7"',
        '"[1/2] RUN"',
        '"After the boot"',
        '"command":"[withheld]"',
        '"private_ports":true',
        "X-Key",
    ):
        assert shown in text

    # A member does get them, which shows that they were planted where the routes look.
    text = await read_everything(admin, await new_key(), ids, clock)
    words = "command code header login url console output traceback path step log progress failure"
    assert set(MARKER.findall(text)) == {f"marker-{word}" for word in words.split()}
    assert all(token in text for token in tokens)


async def test_a_viewers_reads_neither_wake_a_sandbox_nor_move_its_timeout(
    installation, admin, new_key, planted, clock
):
    ids, _ = planted
    await installation.drain()
    before = await installation.engine.sandboxes.get(TEAM, ids["sandboxes"])
    assert (before.state, before.wakes_on_use) == ("suspended", True)
    await read_everything(admin, await new_key(role="viewer"), ids, clock)
    assert await installation.get(before) == before
