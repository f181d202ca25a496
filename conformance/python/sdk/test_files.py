import io
from datetime import UTC, datetime

import pytest
from e2b import AuthenticationException, FileNotFoundException, FileType, InvalidArgumentException

from support.target import unique

ODD_NAMES = [
    "a b",
    " padded ",
    "it's",
    '"quoted"',
    "line\nbreak",
    "naïve-日本語-😀",
    "-rf",
    "100%25+&=?#;",
    "a\\b",
    "$(id)*",
]


def test_text_round_trips_into_new_directories(sbx, sh, folder):
    path = f"{folder}/new/deep/note.txt"
    written = sbx.files.write(path, "héllo\r\n")
    assert (written.name, written.path) == ("note.txt", path)
    assert sbx.files.read(path) == "héllo\r\n"
    assert sh(f"cd {folder}; stat -c '%a %U:%G' new new/deep {path}") == "755 user:user\n" * 2 + "644 user:user\n"


def test_every_byte_round_trips_in_each_format(sbx, folder):
    data = bytes(range(256)) * 4
    sbx.files.write(f"{folder}/f", io.BytesIO(data))
    assert sbx.files.read(f"{folder}/f", format="bytes") == data
    assert b"".join(sbx.files.read(f"{folder}/f", format="stream")) == data


def test_overwriting_truncates_keeps_the_mode_and_takes_the_file(sbx, sh, folder):
    sh(f"echo 'something long' >{folder}/f; chmod 750 {folder}/f")
    sbx.files.write(f"{folder}/f", "", user="root")
    assert sh(f"stat -c '%s %a %U' {folder}/f") == "0 750 root\n"
    assert sbx.files.read(f"{folder}/f") == ""


def test_relative_paths_start_at_the_users_home(sbx):
    name = unique()
    assert sbx.files.write(name, "mine").path == f"/home/user/{name}"
    assert sbx.files.write(f"~/{name}", "root's", user="root").path == f"/root/{name}"
    assert (sbx.files.read(f"~/{name}"), sbx.files.read(name, user="root")) == ("mine", "root's")
    assert sbx.files.get_info(name, user="root").path == f"/root/{name}"
    with pytest.raises(InvalidArgumentException):
        sbx.files.get_info("~root/x")


def test_odd_names_round_trip(sbx, sh, folder):
    for name in ODD_NAMES:
        assert sbx.files.write(f"{folder}/{name}", name).name == name
    assert [sbx.files.read(f"{folder}/{name}") for name in ODD_NAMES] == ODD_NAMES
    assert [entry.name for entry in sbx.files.list(folder)] == sorted(ODD_NAMES)
    assert sorted(sh(rf"find {folder} -type f -printf '%f\0'").split("\0")[:-1]) == sorted(ODD_NAMES)
    for name in ODD_NAMES:
        sbx.files.remove(sbx.files.rename(f"{folder}/{name}", f"{folder}/{name}2").path)
    assert sbx.files.list(folder) == []


def test_reading_and_writing_refuse_what_is_not_a_file(sbx, folder):
    with pytest.raises(FileNotFoundException):
        sbx.files.read(f"{folder}/missing")
    with pytest.raises(InvalidArgumentException):
        sbx.files.read(folder)
    with pytest.raises(InvalidArgumentException):
        sbx.files.write(folder, "x")


def test_an_unknown_user_is_refused_everywhere(sbx, folder):
    files = sbx.files
    for call in (files.read, files.list, files.exists, files.get_info, files.make_dir, files.remove):
        with pytest.raises(AuthenticationException, match="invalid username: 'stranger'"):
            call(folder, user="stranger")
    for call in (files.write, files.rename):
        with pytest.raises(AuthenticationException, match="invalid username: 'stranger'"):
            call(f"{folder}/a", "b", user="stranger")


def test_info_matches_the_guests_view(sbx, sh, folder):
    sh(f"cd {folder}; printf 12345 >f; chmod 640 f; touch -d @1700000000 f; sudo chown root:54321 f")
    info = sbx.files.get_info(f"{folder}/f")
    assert (info.name, info.path, info.type, info.size) == ("f", f"{folder}/f", FileType.FILE, 5)
    assert (info.mode, info.permissions, info.owner, info.group) == (0o640, "-rw-r-----", "root", "54321")
    assert info.modified_time.replace(tzinfo=UTC) == datetime.fromtimestamp(1700000000, UTC)
    assert info.symlink_target is None
    directory = sbx.files.get_info(folder)
    assert (directory.type, directory.permissions) == (FileType.DIR, "drwxr-xr-x")
    with pytest.raises(FileNotFoundException):
        sbx.files.get_info(f"{folder}/missing")


def test_links_resolve_and_a_dangling_one_exists(sbx, sh, folder):
    sh(f"cd {folder}; echo real >f; chmod 600 f; ln -s f one; ln -s one two; ln -s nowhere dangling")
    info = sbx.files.get_info(f"{folder}/two")
    assert (info.name, info.symlink_target, info.mode, info.permissions) == ("two", f"{folder}/f", 0o600, "Lrwxrwxrwx")
    assert sbx.files.read(f"{folder}/two") == "real\n"
    assert [sbx.files.exists(f"{folder}/{name}") for name in ("f", "dangling", "nowhere")] == [True, True, False]


def test_listing_is_depth_first_sorted_and_bounded(sbx, sh, folder):
    sh(f"cd {folder}; mkdir -p b/c; touch .hidden a b/z b/c/deep b.txt")

    def listed(**options):
        return [entry.path.removeprefix(f"{folder}/") for entry in sbx.files.list(folder, **options)]

    assert listed() == [".hidden", "a", "b", "b.txt"]
    assert listed(depth=2) == [".hidden", "a", "b", "b/c", "b/z", "b.txt"]
    assert listed(depth=9) == [".hidden", "a", "b", "b/c", "b/c/deep", "b/z", "b.txt"]


def test_listing_follows_a_link_only_at_its_root(sbx, sh, folder):
    sh(f"cd {folder}; mkdir real; touch real/f; ln -s real link")
    assert [entry.path for entry in sbx.files.list(f"{folder}/link")] == [f"{folder}/link/f"]
    assert [entry.name for entry in sbx.files.list(folder, depth=3)] == ["link", "real", "f"]


def test_listing_needs_a_directory(sbx):
    with pytest.raises(FileNotFoundException):
        sbx.files.list("/no/such/place")
    with pytest.raises(InvalidArgumentException):
        sbx.files.list("/etc/passwd")


def test_make_dir_says_whether_it_made_one(sbx, sh, folder):
    assert [sbx.files.make_dir(f"{folder}/a/b") for _ in range(2)] == [True, False]
    assert sh(f"stat -c '%a %U' {folder}/a {folder}/a/b") == "755 user\n" * 2
    with pytest.raises(InvalidArgumentException):
        sbx.files.make_dir("/etc/passwd")


def test_rename_makes_the_destinations_parents(sbx, sh, folder):
    sh(f"echo moved >{folder}/old")
    moved = sbx.files.rename(f"{folder}/old", f"{folder}/a/b/new")
    assert (moved.name, moved.path, moved.type) == ("new", f"{folder}/a/b/new", FileType.FILE)
    assert sh(f"ls {folder}; cat {folder}/a/b/new") == "a\nmoved\n"
    with pytest.raises(FileNotFoundException):
        sbx.files.rename(f"{folder}/old", f"{folder}/other")


def test_remove_is_recursive_repeatable_and_spares_link_targets(sbx, sh, folder):
    sh(f"cd {folder}; mkdir -p tree/sub kept; touch tree/sub/f kept/f; ln -s ../kept tree/link; ln -s kept link")
    for name in ("tree", "tree", "link"):
        sbx.files.remove(f"{folder}/{name}")
    assert sh(f"cd {folder}; find . -mindepth 1") == "./kept\n./kept/f\n"
