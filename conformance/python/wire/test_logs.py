import json
from datetime import datetime

from support.target import wait_for
from support.wire import Box, api, body

LEVELS = {"debug", "info", "warn", "error"}


def logs(box, **query):
    return body(api.get(f"/sandboxes/{box.id}/logs", params=query))


def test_logs_come_in_order_as_lines_and_as_entries(box):
    wait_for(lambda: logs(box)["logs"], "a log line")
    found = logs(box)
    times = [datetime.fromisoformat(line["timestamp"]) for line in found["logs"]]
    assert times == sorted(times) == [datetime.fromisoformat(entry["timestamp"]) for entry in found["logEntries"]]
    # The CLI parses each line as JSON, and crashes without a level.
    assert {json.loads(line["line"])["level"] for line in found["logs"]} <= LEVELS
    for entry in found["logEntries"]:
        assert (entry["level"] in LEVELS, type(entry["message"]), type(entry["fields"])) == (True, str, dict)


def test_start_and_limit_select_lines(box):
    first = wait_for(lambda: logs(box)["logs"], "a log line")[0]
    milliseconds = int(datetime.fromisoformat(first["timestamp"]).timestamp() * 1000)
    assert logs(box, start=milliseconds, limit=1)["logs"] == [first]
    assert first not in logs(box, start=milliseconds + 1)["logs"]


def test_the_second_generation_gives_entries(box):
    entries = wait_for(lambda: body(api.get(f"/v2/sandboxes/{box.id}/logs"))["logs"], "a log entry")
    assert all(entry.keys() >= {"timestamp", "level", "message", "fields"} for entry in entries)


def test_logs_hold_no_token():
    with Box.create() as box:
        box.sh("true")
        assert box.token not in json.dumps(wait_for(lambda: logs(box)["logs"], "a log line"))
