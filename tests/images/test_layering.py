"""A disk is made from another by a script, with and without loop devices."""

import shutil

import pytest

from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError
from hullbox.host import files, programs
from hullbox.images import debian, layering
from hullbox.images.catalog import Catalog

MODES = {"usr/bin/su": 0o4755, "var/tmp": 0o1777, "var/shared folder": 0o2775}


@pytest.fixture
def parent(tmp_path):
    tree = tmp_path / "tree"
    for folder in ("usr/bin", "var/tmp", "var/shared folder", "proc", "dev", "run", "tmp"):
        (tree / folder).mkdir(parents=True)
    shutil.copy(Catalog(load_settings()).runtime.path / "usr/bin/busybox", tree / "usr/bin")
    for program in ("env", "sh", "cat", "stat"):
        (tree / "usr/bin" / program).symlink_to("busybox")
    (tree / "usr/bin/su").touch()
    shutil.chown(tree / "var/shared folder", 1000, 1000)
    for path, mode in MODES.items():
        (tree / path).chmod(mode)
    debian.make_disk(tree, tmp_path / "parent", 32 * files.MIB)
    return tmp_path / "parent"


def extend(parent, script, **inputs):
    (scratch := parent.with_name("scratch 1")).mkdir()
    layering.extend(parent, disk := parent.with_name("disk"), script, inputs, scratch, lambda line: None)
    return disk


@pytest.mark.parametrize("can_mount", [True, False])
def test_the_new_disk_has_the_old_ones_files_and_the_scripts(parent, tmp_path, monkeypatch, can_mount):
    assert layering.has_loop_devices()
    monkeypatch.setattr(layering, "has_loop_devices", lambda: can_mount)
    (given := tmp_path / "given").mkdir()
    (given / "note").write_text("from the host\n")
    before, paths = files.sha256(parent), " ".join(f"'/{path}'" for path in MODES)

    disk = extend(parent, f"{{ cat {layering.INPUTS}/given/note; stat -c '%a %u' {paths}; }} >/made", given=given)

    made = programs.run("debugfs", "-R", "cat /made", disk).splitlines()[1:]
    assert made == ["from the host", "4755 0", "1777 0", "2775 1000"]
    programs.run("e2fsck", "-fn", disk)
    assert (files.sha256(parent), disk.stat().st_size) == (before, parent.stat().st_size)


def test_a_script_that_fails_is_quoted_and_leaves_nothing_mounted(parent, tmp_path):
    with pytest.raises(HostError, match="Installing into the disk failed:\n  no such package"):
        extend(parent, "echo no such package; exit 1")
    assert str(tmp_path) not in programs.run("findmnt", "--list")
    assert list((tmp_path / "scratch 1/root").iterdir()) == []
