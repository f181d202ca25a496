"""Tests `GET /v1/usage` over the in-memory installation."""

import csv
import io
import sqlite3
from contextlib import closing

import pytest

from hullbox.domain.errors import UnavailableError
from hullbox.engine.metering.service import UPKEEP_SECONDS
from tests.harness.in_memory.installation import TEAM
from tests.harness.in_memory.worker import DISK_MIB

DAY_SECONDS = 86400


async def total(client, **query):
    return (await client.expect(200, "GET /v1/usage", params=query))["total"]


async def test_each_state_counts_what_it_holds(admin, clock):
    sandbox = await admin.expect(201, "POST /v1/sandboxes")
    for seconds, action in ((100, "POST {}/pause"), (20, "POST {}/suspend"), (3, "DELETE {}"), (50, None)):
        await clock.advance(seconds)
        if action:
            assert (await admin.request(action.format(f"/v1/sandboxes/{sandbox['id']}"))).is_success
    assert await total(admin) == {
        "vcpu_seconds": 100 * sandbox["vcpus"],
        "memory_mib_seconds": 120 * sandbox["memory_mib"],
        "disk_mib_seconds": 123 * DISK_MIB,
        "snapshot_mib_seconds": 3 * sandbox["memory_mib"],
        "volume_mib_seconds": 0,
        "egress_sent_bytes": 0,
        "egress_received_bytes": 0,
        "sandboxes": 1,
        "builds": 0,
    }


async def test_a_key_sees_its_team_and_an_admin_can_see_all(admin, other_team, clock):
    await admin.expect(201, "POST /v1/sandboxes")
    await other_team.expect(201, "POST /sandboxes", json={"templateID": "base", "metadata": {"user": "=cmd()"}})
    await clock.advance(10)
    key_id = (await other_team.expect(200, "GET /v1/me"))["key"]["id"]

    assert (await total(other_team))["sandboxes"] == (await total(admin))["sandboxes"] == 1
    assert (await total(admin, key_id=key_id))["sandboxes"] == 0
    assert (await total(admin, key_id=(await admin.expect(200, "GET /v1/me"))["key"]["id"]))["sandboxes"] == 1
    assert (await total(admin, key_id=key_id, all_teams=True))["sandboxes"] == 1
    await other_team.expect(403, "GET /v1/usage?all_teams=true")

    route = "GET /v1/usage?all_teams=true&group_by=team&group_by=template&group_by=key&group_by=metadata.user"
    ours, theirs = (await admin.expect(200, route))["rows"]
    assert (ours["team_name"], ours["metadata"]) == ("default", {"user": None})
    assert (theirs["team_name"], theirs["template_name"], theirs["key_id"]) == ("other", "base", key_id)
    assert theirs["metadata"] == {"user": "=cmd()"}

    reply = await admin.request(f"{route}&format=csv")
    _, line = csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig")))
    del theirs["metadata"]
    assert line == {name: str(value) for name, value in theirs.items()} | {"metadata.user": "'=cmd()"}


@pytest.mark.settings(usage_retention_days=20)
async def test_totals_outlast_a_sandboxs_record_until_their_own_retention(admin, installation, clock):
    sandbox = await installation.create(lifetime_seconds=30)
    await clock.advance(40)
    before = await total(admin)
    assert before["vcpu_seconds"] == 30 * sandbox.machine.size.vcpus
    await clock.jump(8 * DAY_SECONDS)
    assert installation.query("SELECT id FROM sandboxes") == []
    assert await total(admin) == before

    await clock.jump(13 * DAY_SECONDS)
    report = await admin.expect(200, "GET /v1/usage")
    assert (report["since"], report["rows"]) == ("2100-01-02T00:00:40.010000Z", [])
    assert installation.query("SELECT id FROM meters UNION ALL SELECT id FROM meter_spans") == []


async def test_a_vm_is_not_counted_while_it_cannot_be_seen_unless_it_turns_out_to_have_run(
    admin, installation, clock, worker
):
    vcpus = (await installation.create()).machine.size.vcpus
    await clock.advance(70)
    worker.kill()
    await clock.jump(1000)
    assert (await total(admin))["vcpu_seconds"] == 60 * vcpus
    worker.start()
    await clock.advance(2)
    assert (await total(admin))["vcpu_seconds"] == pytest.approx(1072.01 * vcpus)


async def test_a_rollback_that_ends_after_a_reboot_does_not_count_the_downtime(admin, installation, clock, worker):
    sandbox = await installation.create()
    checkpoint = await installation.checkpoint(sandbox)
    await clock.advance(60)
    worker.crash_at("Rollback")
    with pytest.raises(UnavailableError):
        await installation.roll_back(sandbox, checkpoint)
    await clock.jump(1000)
    worker.kill_vm(sandbox.id)
    worker.start()
    await clock.advance(70)
    assert 60 + 60 <= (await total(admin))["vcpu_seconds"] / sandbox.machine.size.vcpus <= 60 + 70


async def test_setting_the_date_counts_no_time_that_a_vm_has_not_run(admin, installation, clock):
    vcpus = (await installation.create()).machine.size.vcpus
    await clock.advance(60)
    clock.step_wall_clock(DAY_SECONDS)
    await clock.advance(120)
    assert (await total(admin))["vcpu_seconds"] == pytest.approx(120.01 * vcpus)


async def test_a_volume_counts_at_its_last_measured_size_until_it_is_deleted(admin, installation, clock):
    volume = await installation.engine.volumes.create(TEAM, "data")
    with closing(sqlite3.connect(installation.settings.volumes / volume.id / "index.db")) as index, index:
        index.execute("UPDATE nodes SET size = 5 * 1024 * 1024")
    await clock.jump(UPKEEP_SECONDS)
    await clock.advance(10)
    await installation.engine.volumes.delete(volume)
    await clock.advance(10)
    assert (await total(admin))["volume_mib_seconds"] == 6 * 10


async def test_periods_have_defaults_and_bad_parameters_are_named(admin, clock):
    await clock.jump(35 * DAY_SECONDS)
    for query, since, until in (
        ({}, "02-01T00:00:00.000", "02-05T00:00:00.001"),
        ({"until": "2100-02-01T01:00:00+01:00"}, "01-01T00:00:00.000", "02-01T00:00:00.000"),
        ({"since": "2200-01-01T00:00:00Z", "bucket": "day"}, "02-05T00:00:00.001", "02-05T00:00:00.001"),
    ):
        report = await admin.expect(200, "GET /v1/usage", params=query)
        assert (report["since"], report["until"]) == (f"2100-{since}000Z", f"2100-{until}000Z")
    for query, message in (
        ("group_by=user", "group_by: 'user' is not team, template, key or metadata.KEY"),
        ("since=2100-01-02T00:00:00Z&until=2100-01-01T00:00:00Z", "since: must be before until"),
        ("since=2100-01-02T00:00:00", "since: "),
        ("until=9999-12-31T23:00:00-05:00", "until: "),
        ("bucket=week", "bucket: "),
        ("format=xml", "format: "),
        ("key_id=%00", "key_id: "),
        ("key_id=alice", "key_id: must be a key's id"),
        (f"key_id=e2b_{'0' * 40}", "key_id: must be a key's id"),
        ("group_by=team&" * 11, "group_by: "),
    ):
        assert (await admin.expect(400, f"GET /v1/usage?{query}"))["message"].startswith(message)
