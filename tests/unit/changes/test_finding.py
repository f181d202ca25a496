"""Which changes are found between a filesystem and a later state of it, and how much has to be read for that."""

import random
import re

import pytest

from hullbox.domain.errors import ConflictError, InvalidError, NotFoundError
from hullbox.guest.agent.identity import updated_hosts_file
from tests.harness.disk_images import BLOCK_BYTES, Link, compare, debugfs, edited, make_image, run, write_tree

PASSWD = b"root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n"
TREE = {
    b"etc/passwd": PASSWD,
    b"home/user/app/main.py": b"print(1)\n",
    b"home/user/app/cache/main.pyc": b"code",
    b"home/user/notes": b"x" * 10_000,
    b"home/user/work": Link(b"../user/app"),
    b"usr/bin/tool": b"tool",
}


def overwritten(image, *paths, block=0):
    """Change one byte of each file in place. Its size, its modification time and its directory stay as they are."""
    return edited(image, *(f"zap_block -f {path} -o 1 -l 1 -p 33 {block}" for path in paths), touched=paths)


def packages(count):
    return {b"lib/p%d/d%d/f%d" % (p, d, f): b"text" for p in range(count) for d in range(4) for f in range(4)}


def test_equal_disks_have_no_changes(image):
    old = image(TREE)
    assert compare(old, edited(old), is_template=True).summary == []


@pytest.mark.parametrize("block", [0, 2])
def test_an_edit_that_keeps_the_size_and_the_modification_time_is_found(image, block):
    old = image(TREE)
    assert compare(old, overwritten(old, "/home/user/notes", block=block)).summary == ["changed /home/user/notes"]


def test_a_file_that_was_only_read_or_touched_has_not_changed(image):
    old = image(TREE)
    new = edited(old, "sif /usr/bin/tool atime @5", "sif /home/user/notes mtime @5", touched=["/home/user/notes"])
    assert compare(old, new).summary == []


def test_zeros_in_place_of_a_hole_are_no_change_but_other_bytes_are(image):
    old = image({b"file": b"x" * BLOCK_BYTES + bytes(BLOCK_BYTES) + b"x"})
    zeros = edited(old, "bmap -a /file 1", "zap_block -f /file 1", touched=["/file"])
    assert compare(old, zeros).summary == []
    assert compare(old, overwritten(zeros, "/file", block=1)).summary == ["changed /file"]


def test_a_new_owner_or_mode_is_a_change_also_of_a_directory(image):
    old = image(TREE)
    new = edited(old, "sif /usr/bin/tool gid 70000", "sif /home/user/app mode 040700")
    assert compare(old, new).summary == ["changed /home/user/app", "changed /usr/bin/tool"]


def test_every_name_of_a_file_with_hard_links_is_listed(image):
    old = edited(image(TREE | packages(5)), "ln /usr/bin/tool /lib/p0/d2/alias", "sif /usr/bin/tool links_count 2")
    assert compare(old, overwritten(old, "/usr/bin/tool")).summary == [
        "changed /lib/p0/d2/alias",
        "changed /usr/bin/tool",
    ]


def test_a_renamed_directory_is_removed_and_added_with_all_that_it_holds(image):
    old = image(TREE)
    new = edited(old, "ln /usr/bin /usr/sbin", "unlink /usr/bin", touched=["/usr"])
    expected = ["removed /usr/bin", "removed /usr/bin/tool", "added /usr/sbin", "added /usr/sbin/tool"]
    assert compare(old, new).summary == expected


@pytest.mark.parametrize("seed", range(6))
def test_files_that_were_moved_far_from_their_inodes_and_then_edited_are_found(image, seed):
    rng = random.Random(seed)
    tree = packages(12)
    paths = [f"/{path.decode()}" for path in rng.sample(sorted(tree), 8)]
    moves = {
        path: f"/lib/p{rng.randrange(12)}/d{rng.randrange(4)}/moved{index}" for index, path in enumerate(paths[:4])
    }
    old = edited(image(tree), *(f"ln {source} {target}\nunlink {source}" for source, target in moves.items()))
    changed = [moves.get(path, path) for path in paths]
    assert sorted(compare(old, overwritten(old, *changed)).summary) == sorted(f"changed {path}" for path in changed)


def test_the_work_grows_with_the_change_and_not_with_the_disk(image):
    def blocks_fetched(old, *paths):
        result = compare(old, overwritten(old, *paths))
        assert len(result.changes) == len(paths)
        return result.blocks_fetched

    def cost_of_one_file(old):
        return blocks_fetched(old, "/home/user/app/main.py") + blocks_fetched(old, "/top/deep/d3/file")

    own = TREE | {b"top/deep/d%d/file" % number: b"text" for number in range(5)}
    small = image(own | packages(5))
    large = image(own | packages(250), size="2G")  # It has 1,250 directories more, each of one block.
    assert cost_of_one_file(large) < 1.5 * cost_of_one_file(small) < 400
    assert blocks_fetched(large, *(f"/lib/p{number}/d0/f0" for number in range(100))) > 2 * cost_of_one_file(large)


def test_with_a_path_the_work_does_not_grow_with_the_changes_elsewhere(image):
    old = image(TREE | packages(100))
    new = image(TREE | packages(100) | {b"home/user/app/main.py": b"print(2)\n"})  # Every inode has other times.
    narrow, whole = compare(old, new, paths=("/home/user/app",)), compare(old, new)
    assert narrow.summary == whole.summary == ["changed /home/user/app/main.py"]
    assert narrow.blocks_fetched < 100 < whole.blocks_fetched / 10


def test_a_disk_that_has_grown_is_compared_with_its_smaller_self(image, tmp_path):
    old = image({}, "-N16", "-g4096")
    grown = edited(old)
    run("resize2fs", "-f", grown, "128M")
    (tmp_path / "text").write_text("text")
    new = edited(grown, *(f"write {tmp_path}/text /{number}" for number in range(40)), touched=["/"])
    assert sorted(compare(old, new, is_template=True).summary) == sorted(f"added /{number}" for number in range(40))
    assert len(compare(new, old).changes) == 40


def journaled(old, new, *, options="", ending=("journal_close",), write_flags=""):
    """Return a copy of `old` with the blocks in which `new` differs in its journal alone, and also their numbers."""
    old_bytes, new_bytes = old.read_bytes(), new.read_bytes()
    blocks = {
        start // BLOCK_BYTES: new_bytes[start : start + BLOCK_BYTES]
        for start in range(BLOCK_BYTES, len(old_bytes), BLOCK_BYTES)
        if old_bytes[start : start + BLOCK_BYTES] != new_bytes[start : start + BLOCK_BYTES]
    }
    content = old.with_name("blocks")
    content.write_bytes(b"".join(blocks.values()))
    numbers = ",".join(map(str, blocks))
    write = f"journal_write {write_flags} -b {numbers} {content}"
    return edited(old, f"journal_open {options}", write, *(line.format(numbers) for line in ending))


@pytest.mark.parametrize(
    ("features", "options"), [("64bit", "-c"), ("^metadata_csum", ""), ("^metadata_csum,^64bit", "")]
)
def test_changes_that_are_only_in_the_journal_count_once_they_are_committed(image, tmp_path, features, options):
    old = image(TREE, "-O", features)
    (tmp_path / "text").write_bytes(b"\xc0\x3b\x39\x98 begins as the journal's own blocks do")
    new = edited(old, f"write {tmp_path}/text /new", "rm /usr/bin/tool", touched=["/", "/usr/bin"])

    committed = journaled(old, new, options=options)
    assert compare(old, committed).summary == ["added /new", "removed /usr/bin/tool"]
    assert (tmp_path / "text").read_bytes() in compare(old, committed, format="tar").data
    assert compare(committed, new).summary == []
    assert compare(old, journaled(old, new, options=options, write_flags="-c")).summary == []
    revoked = journaled(old, new, options=options, ending=("journal_write -r {}", "journal_close"))
    assert compare(old, revoked).summary == []


@pytest.fixture
def all_changed(image):
    old = image(TREE)
    return old, overwritten(old, "/home/user/app/main.py", "/home/user/app/cache/main.pyc", "/usr/bin/tool")


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ({"paths": ("/usr",)}, ["tool"]),
        ({"paths": ("//usr/bin/tool/", "/home/../usr", "/home/user/notes")}, ["tool"]),
        ({"paths": ("app", "/usr"), "user": "user"}, ["main.pyc", "main.py", "tool"]),
        ({"paths": ("~/work/main.py",), "user": "user"}, ["main.py"]),
        ({"excludes": ("*.pyc", "/usr")}, ["main.py"]),
        ({"excludes": ("cache/", "bin")}, ["main.py"]),
        ({"excludes": ("app/*",), "user": "user"}, ["tool"]),
    ],
)
def test_paths_and_patterns_select_changes(all_changed, wanted, names):
    assert [line.rpartition("/")[2] for line in compare(*all_changed, **wanted).summary] == names


def test_a_path_that_is_in_neither_state_or_an_unknown_user_is_refused(all_changed):
    with pytest.raises(NotFoundError, match=re.escape("'/root/typo?' is on the sandbox's disk in neither")):
        compare(*all_changed, paths=("typo\x1b",))
    with pytest.raises(InvalidError, match="invalid username: 'nobody'"):
        compare(*all_changed, paths=("app",), user="nobody")


def test_a_path_that_is_too_long_truncates_the_list(image):
    old = image({})
    new = edited(old, *[f"mkdir {'d' * 250}\ncd {'d' * 250}"] * 20, touched=["/"])
    result = compare(old, new)
    assert (len(result.changes), result.is_truncated) == (16, True)


def started(name, certificate, hosts="", roots=b"ROOT\n"):
    return {
        b"etc/hostname": name.encode(),
        b"etc/machine-id": name.encode(),
        b"etc/hosts": updated_hosts_file(hosts, name).encode(),
        b"etc/resolv.conf": b"nameserver 169.254.72.1\n",
        b"etc/ssl/certs/ca-certificates.crt": roots + b"\n" + certificate,
        b"etc/ssl/hullbox/cacerts": certificate,
        b"usr/local/share/ca-certificates/hullbox.crt": certificate,
        b"usr/lib/modules/6.12": None,
        b"run/" + name.encode(): b"",
    }


def test_what_hullbox_writes_is_left_out_unless_it_is_named_or_someone_has_added_to_it(image):
    unused = image({b"etc/ssl/certs/ca-certificates.crt": b"ROOT\n", b"run": None, b"usr/lib": None})
    one, other = image(started("one", b"FIRST\n")), image(started("other", b"SECOND\n"))
    assert compare(unused, one).summary == compare(one, other).summary == []
    named = ["changed /etc/hostname", "removed /run/one", "added /run/other"]
    assert compare(one, other, paths=("/etc/hostname", "/run")).summary == named

    tampered = started("other", b"FIRST\n", "10.0.0.1 pypi.org", b"ROOT\nMINE\n") | {b"etc/resolv.conf": b"#"}
    expected = ["changed /etc/hosts", "changed /etc/resolv.conf", "changed /etc/ssl/certs/ca-certificates.crt"]
    assert compare(one, image(tampered)).summary == expected


def test_a_template_that_was_built_again_is_not_compared_with(image):
    with pytest.raises(ConflictError, match="the template has been built again"):
        compare(image(TREE), image(TREE), is_template=True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("zap_block 0", "it is not ext4"),
        ("feature inline_data", "it has the features 0x8000"),
        ("zap_block -f /usr/bin 0\nsif /usr/bin ctime @5", "the directory with inode .* is damaged"),
        ("sif /usr/bin block[0] 0", "an extent tree is damaged"),
        ("zap_block -f <8> 0", "its journal is damaged"),
    ],
)
def test_a_damaged_filesystem_is_reported(image, damage, cause):
    old = image(TREE)
    with pytest.raises(ConflictError, match=f"cannot be compared: {cause}"):
        compare(old, edited(old, damage))


@pytest.mark.parametrize("seed", range(10))
def test_random_damage_to_inodes_and_directories_gives_a_result_or_an_error(tmp_path, seed):
    rng = random.Random(seed)
    old = make_image(write_tree(tmp_path / "tree", TREE))
    table = int(re.search(r"located at block (\d+)", debugfs(old, "imap /usr"))[1])
    root = int(debugfs(old, "bmap / 0").split()[-1])
    new = edited(old, touched=["/", "/usr", "/home/user"])
    with new.open("r+b") as file:
        for _ in range(30):
            file.seek(rng.choice([table * BLOCK_BYTES + rng.randrange(4096), root * BLOCK_BYTES + rng.randrange(400)]))
            file.write(rng.randbytes(1))
    try:
        assert all(change.path.startswith(b"/") for change in compare(old, new, limit=100).changes)
    except ConflictError as error:
        assert "cannot be compared" in str(error)  # noqa: PT017
