from datetime import timedelta

import pytest
from e2b import SandboxException

from support.target import UNKNOWN_SANDBOX, wait_for


def test_samples_describe_the_machine(sbx):
    sample = wait_for(sbx.get_metrics, "a sample")[-1]
    info = sbx.get_info()
    assert sample.cpu_count == info.cpu_count
    assert 0 <= sample.cpu_used_pct <= 100
    assert 0 < sample.mem_used < sample.mem_total <= info.memory_mb * 2**20
    assert 0 < sample.disk_used < sample.disk_total


def test_bounds_are_whole_seconds_and_inclusive(sdk, sbx):
    first = wait_for(sbx.get_metrics, "a sample")[0].timestamp
    found = sdk.Sandbox.get_metrics(sbx.sandbox_id, start=first, end=first)
    assert [sample.timestamp for sample in found] == [first]
    assert sbx.get_metrics(start=first - timedelta(hours=2), end=first - timedelta(hours=1)) == []


def test_an_unknown_sandbox_has_none(sdk):
    with pytest.raises(SandboxException, match=r"^404|not found$"):
        sdk.Sandbox.get_metrics(UNKNOWN_SANDBOX)
