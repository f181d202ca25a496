"""`hullbox usage` sends its flags as a query, and prints the reply. The server here is a table of replies."""

import httpx
import time_machine

from tests.unit.cli.test_remote_commands import cli, server  # noqa: F401

FIGURES = {
    "vcpu_seconds": 5400,
    "memory_mib_seconds": 512 * 3600,
    "disk_mib_seconds": 1024 * 3600,
    "snapshot_mib_seconds": 2048 * 3600,
    "volume_mib_seconds": 4096 * 3600,
    "egress_sent_bytes": 2048,
    "egress_received_bytes": 5,
    "sandboxes": 3,
    "builds": 0,
}
PERIOD = {"since": "2030-01-01T00:00:00.000000Z", "until": "2030-01-02T00:00:00.000000Z"}


def test_the_table_is_in_hours_and_has_a_total(server):  # noqa: F811
    row = PERIOD | FIGURES | {"key_id": "key_1", "key_name": "ci", "metadata": {"job": "a\x1bb"}}
    server.replies["GET /v1/usage"] = PERIOD | {"rows": [row], "total": FIGURES}
    with time_machine.travel("2030-01-03 00:00 +0000", tick=False):
        flags = "--since 2030-01-01 --until 1d --bucket day --group-by key --group-by metadata.job --all-teams"
        lines = [" ".join(line.split()) for line in cli("usage", *flags.split()).stdout.splitlines()]
    assert sorted(server.requests["GET /v1/usage"].url.params.multi_items()) == [
        ("all_teams", "true"),
        ("bucket", "day"),
        ("group_by", "key"),
        ("group_by", "metadata.job"),
        ("since", "2030-01-01T00:00:00+00:00"),
        ("until", "2030-01-02T00:00:00+00:00"),
    ]
    assert lines == [
        "DAY KEY JOB VCPU-HOURS MEMORY GIB-HOURS STORAGE GIB-HOURS SENT RECEIVED SANDBOXES BUILDS",
        "2030-01-01 00:00 ci (key_1) a\\x1bb 1.50 0.50 7.00 2.0 KiB 5 B 3 0",
        "TOTAL 1.50 0.50 7.00 2.0 KiB 5 B 3 0",
    ]


def test_csv_is_passed_on_unchanged_and_bad_flags_are_named(server):  # noqa: F811
    content = '\ufeffteam_name\r\n"é"\r\n'.encode()
    server.replies["GET /v1/usage"] = httpx.Response(200, content=content)
    assert cli("usage", "--csv").stdout_bytes == content
    assert str(server.requests["GET /v1/usage"].url.params) == "format=csv"
    assert "either --csv or --json" in cli("usage", "--csv", "--json", status=2).stderr
    for text in ("yesterday", "9999999999w", "", "2030-13-01"):
        assert "is not a time such as" in cli("usage", "--since", text, status=2).stderr
