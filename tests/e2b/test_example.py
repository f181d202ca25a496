import os
import platform

import pytest
from e2b import Sandbox

from hullbox.worker.vm.network import FIRST_VM_UID
from tests.harness.example import guest_release, run_example

pytestmark = pytest.mark.lab


def test_the_readme_example_prints_the_guests_kernel(server):
    assert run_example(server.env) == guest_release()
    assert server.sandbox_ids() == []


def test_a_sandbox_runs_in_the_vmm_that_was_asked_for(server):
    sandbox = Sandbox.create()
    vmm = server.vmm(sandbox.sandbox_id)
    assert vmm.name().startswith(os.environ["HULLBOX_VMM"])
    assert vmm.uids().real >= FIRST_VM_UID
    assert sandbox.commands.run("hostname").stdout.strip() == sandbox.sandbox_id != platform.node()
