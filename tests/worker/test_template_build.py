"""Checks a template's build and a volume in one test, so that the lab covers both on Firecracker."""

import pytest
from e2b import wait_for_file

from tests.harness.building import build, from_base
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.work import sh


@in_the_lab_by_hand
@pytest.mark.timeout(1800)
def test_a_template_is_built_and_its_sandbox_mounts_a_volume(server, where):
    template = (
        from_base()
        .run_cmd("echo built >made")
        .set_start_cmd("cp made /dev/shm; sleep 9999", wait_for_file("/dev/shm/made"))
    )
    build(server, template)
    server.request("POST", "/volumes", json={"name": "data"})
    sandbox = server.create(templateID="made", volumeMounts=[{"name": "data", "path": "/data"}])
    assert sh(sandbox, "cp /dev/shm/made /data; cat /data/made") == "built"
