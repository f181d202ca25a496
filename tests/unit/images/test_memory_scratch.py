"""A build uses memory for its files only within the limits of its container or service."""

import pytest

from hullbox.images import memory_scratch


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "4096"}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "8192", "a/memory.high": "4096"}),
        ("5:cpu,cpuacct:/\n4:memory:/docker/a\n0::/", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_the_lowest_limit_of_any_cgroup_counts(tmp_path, monkeypatch, membership, limits):
    for name, content in {**limits, "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory_scratch, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory_scratch, "_CGROUP_ROOT", tmp_path)
    assert memory_scratch.usable_memory_bytes() == 4096
