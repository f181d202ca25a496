"""A sandbox's changes since a template that was built from a container image."""

import httpx
import pytest
from e2b import Template

from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.building import build
from tests.harness.images import PASSWORD, USER, busybox_root, oci_archive, tar_of
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh


@pytest.mark.manual
def test_only_what_came_after_the_build_is_listed_even_after_a_crash_during_a_comparison(server, registry):
    image = registry.push("tiny:1", oci_archive(tar_of(busybox_root())))
    build(server.start(), Template().from_image(image, USER, PASSWORD).run_cmd("echo built >built"))
    sandbox = server.create(templateID="made")
    sh(sandbox, "echo edited >>built; busybox truncate -s 4G large")
    route = f"/sandboxes/{sandbox.sandbox_id}/changes"

    def comparing_vms():
        return [name for name in Cgroups(server.layout.name).names() if name.startswith("changes-")]

    options = {"headers": {"X-API-Key": server.key}, "timeout": PATIENCE_SECONDS, "trust_env": False}
    with httpx.stream("GET", f"{server.url}/v1{route}?format=tar", **options):
        assert len(comparing_vms()) == 1
        server.child("worker").kill()
        wait_until(lambda: not comparing_vms(), "the next worker has killed the comparison's VM")
    wait_until(lambda: server.request("GET", f"/v1{route}").status_code == 200, "the worker is back")
    changes = [(change["change"], change["path"]) for change in server.api(f"GET {route}")["changes"]]
    assert changes == [("changed", "/home/user/built"), ("added", "/home/user/large")]
