"""A volume that changes while it is written to an archive comes back as it was at one moment."""

from contextlib import closing
from unittest import mock

import pytest

from hullbox.backup import volumes
from hullbox.backup.contents import ContentWriter
from hullbox.backup.space import SpaceGuard
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.volumes import index
from hullbox.volumes.content import Content, Ownership
from hullbox.volumes.tree import SpaceLimits, Tree
from tests.harness.archives import archived, unpack

LIMITS = SpaceLimits(2**30, 0)


@pytest.fixture(params=["one machine", "cluster"])
def volume(request, tmp_path):
    layout = Layout(tmp_path)
    layout.volumes.mkdir()
    layout.backup_scratch.mkdir()
    index.create(str(layout.volumes / "v"), is_shared=request.param == "cluster")
    with closing(Tree(str(layout.volumes / "v"), LIMITS)) as tree, mock.patch.object(tree, "sync"):
        content = Content(tree)
        for name in ("kept", "overwritten", "emptied", "removed"):
            put(content, name, f"old {name}".encode())
        yield content


def put(content, path, data):
    number = content.begin_file("test", path, force=True)
    content.append(number, data)
    content.finish_file(number, path, Ownership(), force=True)
    content.release("test")


def back_up(tmp_path, change, *, still_exists=True):
    """Make the change once every file has been written for the first time. Return the files and the problems."""

    def on_write(data):
        if data == b"old removed":
            change()

    with archived(on_write) as (archive, stream):
        writer = ContentWriter(archive, Settings.model_construct(data_dir=tmp_path), SpaceGuard([], 0, ""), print)
        is_included = writer.add_volume("v", lambda _: still_exists)
    restored = unpack(stream.getvalue(), tmp_path / "out") / "volumes/v"
    assert restored.exists() == is_included
    if not is_included:
        return None, writer.problems
    with closing(Tree(str(restored), LIMITS)) as tree:
        content = Content(tree)
        found = {entry.path: b"".join(content.read(entry.path)[1]) for entry in content.listing("/", 1)}
    assert sum(bool(path.stat().st_size) for path in (restored / "data").iterdir()) == sum(map(bool, found.values()))
    return found, writer.problems


def overwrite(volume):
    with volume.tree.transaction():
        volume.tree.write(volume.describe("overwritten").node.id, 0, b"new")


def test_the_index_and_the_content_agree_after_every_kind_of_change(volume, tmp_path):
    def change():
        overwrite(volume)
        with volume.tree.transaction():
            volume.tree.resize(volume.describe("emptied").node.id, 0)
        volume.remove("removed")
        put(volume, "added", b"new added")

    expected = {"/kept": b"old kept", "/overwritten": b"new overwritten", "/emptied": b"", "/added": b"new added"}
    assert back_up(tmp_path, change) == (expected, [])


def test_a_file_that_cannot_be_copied_while_writers_wait_is_reported(volume, tmp_path):
    with mock.patch.object(volumes, "MAX_LOCK_SECONDS", -1):
        found, (problem,) = back_up(tmp_path, lambda: overwrite(volume))
    assert (found["/overwritten"], "1 large file(s) that kept changing" in problem) == (b"new overwritten", True)


@pytest.mark.parametrize(
    ("new_name", "still_exists", "problems"), [("v.passing", True, 0), ("x", False, 0), ("x", True, 1)]
)
def test_a_volume_that_goes_is_withdrawn_and_reported_unless_it_was_deleted(
    volume, tmp_path, new_name, still_exists, problems
):
    directory = tmp_path / "volumes/v"
    found, reported = back_up(
        tmp_path, lambda: directory.rename(directory.with_name(new_name)), still_exists=still_exists
    )
    assert (found, len(reported)) == (None, problems)
