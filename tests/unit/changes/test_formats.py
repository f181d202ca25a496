"""The list, the patch and the archive, checked against a model and with git, patch and tar."""

import io
import os
import random
import shutil
import tarfile

import pytest

from hullbox.domain.errors import InvalidError
from hullbox.guest.changes.patch import MAX_TEXT_BYTES
from tests.harness.disk_images import Executable, Link, compare, edited, make_image, read_tree, run, write_tree

NAMES = [b"a", b"b", b"c.txt", b"two words", b"new\nline", b"\xff\xfe", b"\x1b[2J", b'q"\\', "é".encode(), b"-x"]
LINES = [
    b"one\n",
    b"two\n",
    b"\n",
    b"crlf\r\n",
    b"--- a/x\n",
    b"@@ -1 +1 @@\n",
    "é\x0c\n".encode(),
    b"x" * 3000 + b"\n",
]


def random_item(rng):
    content = b"".join(rng.choices(LINES, k=rng.choice([0, 1, 5, 40]))) + rng.choice([b"", b"no line feed"])
    return rng.choice([content, content, content, Executable(content), Link(b"t" * rng.choice([1, 59, 60, 200]))])


def changed_item(rng, item):
    if not isinstance(item, bytes) or rng.random() < 0.3:
        return random_item(rng)
    lines = item.splitlines(keepends=True)
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(lines))
        lines[start : start + rng.randint(0, 2)] = rng.choices(LINES, k=rng.randint(0, 2))
    return b"".join(lines)


def add_random_files(rng, tree, count):
    for _ in range(count):
        path = b"/".join(rng.choices(NAMES, k=rng.randint(1, 3)))
        if not any((path + b"/").startswith(other + b"/") or other.startswith(path + b"/") for other in tree):
            tree[path] = random_item(rng)
    return tree


@pytest.fixture(params=range(8))
def trees(request, tmp_path):
    """Two random trees, of which the second has some of the first's files, changed or not."""
    rng = random.Random(request.param)
    old = add_random_files(rng, {}, 60)
    kept = {path: item for path, item in old.items() if rng.random() < 0.7}
    new = {path: changed_item(rng, item) if rng.random() < 0.6 else item for path, item in kept.items()}
    return write_tree(tmp_path / "old", old), write_tree(tmp_path / "new", add_random_files(rng, new, 30))


def test_the_list_has_exactly_the_paths_that_differ_in_order(trees):
    old, new = map(read_tree, trees)
    expected = [
        (b"/" + path, "added" if path not in old else "removed" if path not in new else "changed")
        for path in sorted(old.keys() | new.keys(), key=lambda path: path.split(b"/"))
        if old.get(path, 0) != new.get(path, 0)
    ]
    result = compare(*map(make_image, trees))
    assert [(change.path, change.change) for change in result.changes] == expected
    assert not result.is_truncated


def test_git_turns_the_old_tree_into_the_new_with_the_patch(trees):
    patch = compare(*map(make_image, trees), format="diff").data
    run("git", "apply", "--whitespace=nowarn", input=patch, cwd=trees[0])
    assert read_tree(trees[0]) == read_tree(trees[1])


def test_unpacking_the_archive_as_a_layer_turns_the_old_tree_into_the_new(trees):
    archive = compare(*map(make_image, trees), format="tar").data
    with tarfile.open(fileobj=io.BytesIO(archive)) as layer:
        members = layer.getmembers()
    for member in members:
        directory, name = os.path.split(member.name)
        path = trees[0] / directory / name.removeprefix(".wh.")
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.exists() and not member.isdir():
            shutil.rmtree(path)
    run("tar", "-xf", "-", "--exclude=.wh.*", input=archive, cwd=trees[0])
    assert read_tree(trees[0]) == read_tree(trees[1])


def test_gnu_patch_accepts_the_patch_too(tmp_path):
    old = {b"two words": b"1\n2\n", b"gone": b"x\n", b"empty": b"", b"run": b"x\n", b"link": Link(b"a"), b"z": b"\0"}
    new = {b"two words": b"1\n3", b"d/new\nline": b"y\n", b"run": Executable(b"x\n"), b"link": Link(b"b"), b"z": b"\0"}
    trees = [write_tree(tmp_path / "old", old), write_tree(tmp_path / "new", new | {b"binary": b"\0", b"made": b""})]
    run("patch", "-p1", "--batch", input=compare(*map(make_image, trees), format="diff").data, cwd=trees[0])
    assert read_tree(trees[0]) == new | {b"d": None, b"made": b""}


def test_a_patch_has_three_lines_of_context_and_quotes_a_hostile_name(image):
    lines = [b"%d\n" % number for number in range(1, 21)]
    old = image({b"\x1b[2J\n\xff": b"".join(lines)})
    new = image({b"\x1b[2J\n\xff": b"".join([*lines[:9], b"ten\n", *lines[10:]])})
    name = r"/\033[2J\n\377"
    assert compare(old, new, format="diff").data.decode() == (
        f'diff --git "a{name}" "b{name}"\n--- "a{name}"\n+++ "b{name}"\n'
        "@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n"
    )


def test_a_patch_names_what_it_cannot_show(image):
    old = image({b"binary": b"\0", b"latin": b"\xe9\n", b"owned": b"x\n"})
    new = image({b"binary": b"\0\0", b"large": b"x" * (MAX_TEXT_BYTES + 1), b"owned": b"x\n"})
    new = edited(new, "set_inode_field /owned uid 1234")
    assert compare(old, new, format="diff").data.decode().splitlines() == [
        "# Removed, but not shown: /latin",
        "# Changed, but not shown: /binary",
        "# Added, but not shown: /large",
        "# Changed, but not shown: /owned",
    ]


@pytest.mark.parametrize("options", [(), ("-O", "^extent,^64bit")], ids=["extents", "block pointers"])
def test_an_archive_has_a_file_with_many_holes_and_its_owner(image, options):
    rng = random.Random(0)
    content = b"".join(rng.randbytes(4096) + bytes(4096 * rng.randint(1, 3)) for _ in range(400)) + b"end"
    new = edited(image({b"sparse": content}, *options), "sif /sparse uid 100000", "sif /sparse mode 0104750")
    with tarfile.open(fileobj=io.BytesIO(compare(image({}, *options), new, format="tar").data)) as archive:
        (member,) = archive
        assert (member.name, member.uid, member.mode) == ("sparse", 100000, 0o4750)
        assert archive.extractfile(member).read() == content


def test_an_archive_that_would_be_too_large_is_refused_before_it_begins(image):
    new = edited(image({b"huge": b"x"}), f"set_inode_field /huge size {2**40}")
    assert compare(image({}), new).changes[0].size_bytes == 2**40
    with pytest.raises(InvalidError, match="The changed files have 1099511627776 bytes"):
        compare(image({}), new, format="tar")


def test_past_the_limit_a_list_is_truncated_and_the_other_formats_are_refused(image):
    old, new = image({}), image({b"%03d" % number: b"" for number in range(450)})
    assert not compare(old, new, limit=450).is_truncated
    result = compare(old, new, limit=449)
    assert (len(result.changes), result.is_truncated) == (449, True)
    for form in ("diff", "tar"):
        with pytest.raises(InvalidError, match="more than 449 changes"):
            compare(old, new, limit=449, format=form)
