"""A baseline gets the same advantages as the work that it is compared to."""

from hullbox.bench.server import first_sandbox
from hullbox.images import debian, memory_scratch


def test_mmdebstrap_alone_builds_its_tree_in_memory_as_set_up_does(tmp_path, monkeypatch):
    mounts, mounts_under_tree = [], []

    def bootstrap(repository, tree, *_):
        mounts_under_tree.extend(kind for target, kind in mounts if target == str(tree.parent))

    monkeypatch.setattr(memory_scratch, "usable_memory_bytes", lambda: 2**40)
    monkeypatch.setattr(memory_scratch.linux, "unshare", lambda flags: None)
    monkeypatch.setattr(memory_scratch.linux, "mount", lambda kind, target, *_, **__: mounts.append((target, kind)))
    monkeypatch.setattr(debian, "bootstrap", bootstrap)
    first_sandbox._time_mmdebstrap(tmp_path / "repository", tmp_path / "baseline")
    assert mounts_under_tree == ["tmpfs"]
