"""The benchmark keeps working. Nothing here looks at a time."""

import json
import shutil
import subprocess
from unittest import mock

import pytest

from hullbox.bench.results import Measurement
from hullbox.cli.local.doctor import tuning_findings
from hullbox.config.layout import Layout
from hullbox.server import data_directory
from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.server import HULLBOX, environment, hullbox
from tests.harness.waiting import wait_until


def test_percentiles_are_samples_and_ratios_are_of_like_ranks():
    summary = Measurement("id", "title", samples=[*range(100, 0, -1)], baseline=[10, 20]).summary()
    assert [summary[rank] for rank in ("p50", "p90", "p99")] == [50, 90, 99]
    assert summary["ratio"] == {"p50": 5, "p90": 4.5, "p99": 4.95}
    assert Measurement("id", "title", "MiB/s", [*range(1, 101)]).summary()["p90"] == 11


def test_every_part_runs_with_its_baseline_and_leaves_nothing(own_server):
    done = hullbox("bench", "--brief", "--json", data_dir=own_server.start(pool_size=1).layout.root)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["skipped"], report["setup"]["vmm"].split()[0], len(report["measures"])) == ({}, "qemu", 15)
    assert [one["id"] for one in report["measures"] if not one["baseline"]] == ["agent-memory", "server-memory"]
    assert (own_server.sandbox_ids(), own_server.request("GET", "/templates").json()) == ([], [])
    assert list(own_server.layout.root.parent.glob("hullbox-bench-*")) == []

    with mock.patch.dict("os.environ", E2B_API_KEY=own_server.key):
        done = hullbox("bench", "--brief", "--url", own_server.url, "--only", "echo", "--only", "gateway")
    assert ('commands.run("echo hi")' in done.stdout, "Not measured: gateway" in done.stdout) == (True, True)
    with mock.patch.dict("os.environ", E2B_API_KEY="e2b_" + "0" * 40):
        assert "API key is not valid" in hullbox("bench", "--brief", "--url", own_server.url).stderr


@pytest.mark.manual
def test_the_server_of_a_killed_benchmark_stops_and_the_next_one_reclaims_its_vms(own_server):
    def scratch():
        return [Layout(folder / "data") for folder in own_server.layout.root.parent.glob("hullbox-bench-*")]

    arguments, settings = ["bench", "--brief", "--only", "scale"], {"data_dir": own_server.start().layout.root}
    with subprocess.Popen([HULLBOX, *arguments], env=environment(settings)) as killed:
        (layout,) = wait_until(scratch, "it has a server")
        cgroups = Cgroups(layout.name)
        wait_until(lambda: sum(not name.startswith("template") for name in cgroups.names()) > 2, "that has sandboxes")
        killed.kill()
    wait_until(lambda: data_directory.server_pid(layout) is None, "its server has stopped")
    assert cgroups.names()
    (theirs := Layout(layout.root.parent.with_name("hullbox-bench-of-an-operator") / "data")).root.mkdir(parents=True)
    shutil.copy(layout.format_file, theirs.format_file)
    assert hullbox(*arguments, **settings).returncode == 0
    assert ([one.root for one in scratch()], cgroups.names()) == ([theirs.root], set())
    shutil.rmtree(theirs.root.parent)


@pytest.mark.parametrize(
    ("changes", "release", "found"),
    [
        ({}, "6.1.0", None),
        ({"/cg/cgroup.controllers": "hugetlb"}, "6.8.0", "cgroup v1"),
        ({"/proc/mounts": "none /cg cgroup2 rw 0 0"}, "6.1.0", "cgroup lock"),
        ({"/proc/mounts": "none /cg cgroup2 rw 0 0"}, "6.12.0", None),
        ({"/sys/devices/system/cpu/smt/active": "1"}, "6.8.0", "SMT"),
        ({"/sys/kernel/mm/ksm/run": "1"}, "6.8.0", "KSM"),
        ({"/proc/consoles": "ttyS0 -W-", "/proc/sys/kernel/printk": "7 4 1 7"}, "6.8.0", "serial console"),
        ({"/proc/consoles": "ttyS0 -W-", "/proc/sys/kernel/printk": "1 4 1 7"}, "6.8.0", None),
        ({"/proc/swaps": "Filename\n/swap"}, "6.8.0", "Swap"),
    ],
)
def test_doctor_finds_each_untuned_part_of_a_host(changes, release, found):
    host = {"/proc/mounts": "none /cg cgroup2 rw,favordynmods 0 0", "/cg/cgroup.controllers": "cpu memory"} | changes
    assert [found in one.text for one in tuning_findings(lambda path: host.get(path, ""), release)] == [True] * bool(
        found
    )
