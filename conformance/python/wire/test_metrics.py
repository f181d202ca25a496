from datetime import datetime

from support.target import UNKNOWN_SANDBOX, wait_for
from support.wire import Box, api, body

MIB = 2**20


def samples(box):
    return body(api.get(f"/sandboxes/{box.id}/metrics"))


def test_samples_follow_what_the_guest_does():
    with Box.create() as box:
        before = wait_for(lambda: samples(box), "a sample")[-1]
        box.sh("fallocate -l 64M ~/ballast; timeout 600 sh -c 'while :; do :; done' >/dev/null 2>&1 &")

        def shows_the_load():
            last = samples(box)[-1]
            return last["diskUsed"] >= before["diskUsed"] + 60 * MIB and last["cpuUsedPct"] >= 25 / last["cpuCount"]

        wait_for(shows_the_load, "a sample that shows the load")
        found = samples(box)
    seconds = [sample["timestampUnix"] for sample in found]
    assert seconds == sorted(seconds) == [int(datetime.fromisoformat(each["timestamp"]).timestamp()) for each in found]
    assert all(type(sample["memCache"]) is int for sample in found)


def test_one_call_gives_the_latest_of_several_sandboxes(box):
    wait_for(lambda: samples(box), "a sample")
    found = body(api.get("/sandboxes/metrics", params={"sandbox_ids": f"{box.id},{UNKNOWN_SANDBOX}"}))["sandboxes"]
    assert list(found) == [box.id]
    assert found[box.id]["memTotal"] == samples(box)[-1]["memTotal"]


def test_envd_reports_the_guests_own_figures(box, sh):
    cpus, memory_kib = map(int, sh("nproc; awk '/^MemTotal/ { print $2 }' /proc/meminfo").split())
    found = body(box.request("GET", "/metrics"))
    assert (found["cpu_count"], found["mem_total"]) == (cpus, memory_kib * 1024)
    assert (found["mem_total_mib"], found["mem_used_mib"]) == (found["mem_total"] // MIB, found["mem_used"] // MIB)
    assert 0 < found["disk_used"] < found["disk_total"]
    assert found.keys() >= {"ts", "cpu_used_pct", "mem_cache"}
