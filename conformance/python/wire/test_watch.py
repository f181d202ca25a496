from support.target import BRIEF_SECONDS
from support.wire import body, rpc_refusal

WATCH_DIR = "/filesystem.Filesystem/WatchDir"


def test_the_very_next_poll_has_an_uploads_events(box, folder):
    watcher = body(box.call("/filesystem.Filesystem/CreateWatcher", {"path": folder}))
    body(box.request("POST", "/files", params={"path": f"{folder}/f"}, files={"file": b"x"}))
    polls = [body(box.call("/filesystem.Filesystem/GetWatcherEvents", watcher)).get("events", []) for _ in range(2)]
    assert polls == [[{"name": "f", "type": f"EVENT_TYPE_{kind}"} for kind in ("CREATE", "CHMOD", "WRITE")], []]
    assert body(box.call("/filesystem.Filesystem/RemoveWatcher", watcher)) == {}
    for method in ("GetWatcherEvents", "RemoveWatcher"):
        assert rpc_refusal(box.call(f"/filesystem.Filesystem/{method}", watcher)) == (404, "not_found")


def test_a_quiet_stream_gets_keepalives(box, folder):
    with box.stream(WATCH_DIR, {"path": folder}, {"Keepalive-Ping-Interval": "1"}) as stream:
        assert [next(stream), next(stream)] == [{"start": {}}, {"keepalive": {}}]


def test_the_deadline_ends_a_stream(box, folder):
    with box.stream(WATCH_DIR, {"path": folder}, {"Connect-Timeout-Ms": str(1000 * BRIEF_SECONDS)}) as stream:
        first, *_, last = stream
    assert (first, last["error"]["code"]) == ({"start": {}}, "deadline_exceeded")
