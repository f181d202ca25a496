"""The benchmark keeps working. Nothing here looks at a time."""

import json
import os
import shutil
import subprocess
from unittest import mock

import pytest

from hullbox.config.layout import Layout
from hullbox.server import data_directory
from hullbox.worker.vm.cgroups import Cgroups
from tests.cluster import creates
from tests.harness.server import HULLBOX, environment, hullbox
from tests.harness.waiting import wait_until


@pytest.mark.manual
def test_every_part_runs_with_its_baseline_and_leaves_nothing(own_server):
    done = hullbox("bench", "--brief", "--json", data_dir=own_server.start(pool_size=1).layout.root)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["skipped"], len(report["measures"])) == ({}, 44)
    assert report["setup"]["vmm"].split()[0] == os.environ["HULLBOX_VMM"]
    without_baseline = [one["id"] for one in report["measures"] if not one["baseline"]]
    assert without_baseline == ["agent-memory", "server-memory", "idle-server-rss", "idle-server-anonymous"]
    assert (own_server.sandbox_ids(), own_server.request("GET", "/templates").json()) == ([], [])
    assert list(own_server.layout.root.parent.glob("hullbox-bench-*")) == []

    with mock.patch.dict("os.environ", E2B_API_KEY=own_server.key):
        done = hullbox("bench", "--brief", "--url", own_server.url, "--only", "echo", "--only", "gateway")
    assert ('commands.run("echo hi")' in done.stdout, "Not measured: gateway" in done.stdout) == (True, True)
    with mock.patch.dict("os.environ", E2B_API_KEY="e2b_" + "0" * 40):
        assert "API key is not valid" in hullbox("bench", "--brief", "--url", own_server.url).stderr


@pytest.mark.manual
def test_the_simulation_of_creates_runs_on_one_machine_and_on_a_cluster(postgres):
    for database_url, front_end_count in ((None, 1), (None, 2), (postgres.new_database(), 2)):
        assert min(creates.measure(database_url, front_end_count, creates=10)) > 0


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
