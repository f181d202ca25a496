import pytest
from e2b import FileNotFoundException, InvalidArgumentException

from support.watching import Watch


def test_each_kind_of_change_is_reported_in_order(sdk, sbx, sh, folder):
    watch = Watch(sdk, sbx, folder)
    sh(f"cd {folder}; echo x >'é 1'; chmod 600 'é 1'; mv 'é 1' b; rm b")
    expected = [("create", "é 1"), ("write", "é 1"), ("chmod", "é 1"), ("rename", "é 1"), ("create", "b")]
    assert watch.changes() == [*expected, ("remove", "b")]
    assert watch.changes() == []
    watch.handle.stop()


def test_an_upload_is_three_events(sdk, sbx, folder):
    watch = Watch(sdk, sbx, folder)
    sbx.files.write(f"{folder}/f", "x")
    assert watch.changes() == [("create", "f"), ("chmod", "f"), ("write", "f")]
    watch.handle.stop()


def test_only_a_recursive_watch_looks_inside_directories(sdk, sbx, sh, folder):
    sh(f"mkdir -p {folder}/a/b")
    flat, deep = Watch(sdk, sbx, folder), Watch(sdk, sbx, folder, recursive=True)
    sh(f"mkdir {folder}/a/b/c")
    assert (flat.changes(), deep.changes()) == ([], [("create", "a/b/c")])
    flat.handle.stop()
    deep.handle.stop()


def test_a_recursive_watch_picks_up_new_directories(sdk, sbx, sh, folder):
    watch = Watch(sdk, sbx, folder, recursive=True)
    sh(f"mkdir {folder}/new")
    assert watch.changes() == [("create", "new")]
    sh(f"echo x >{folder}/new/f")
    assert watch.changes() == [("create", "new/f"), ("write", "new/f")]
    watch.handle.stop()


def test_stopping_one_watch_leaves_another(sdk, sbx, sh, folder):
    stopped, kept = Watch(sdk, sbx, folder), Watch(sdk, sbx, folder)
    stopped.handle.stop()
    sh(f"mkdir {folder}/d")
    assert kept.changes() == [("create", "d")]
    kept.handle.stop()


def test_only_a_directory_can_be_watched(sdk, sbx):
    with pytest.raises(FileNotFoundException):
        Watch(sdk, sbx, "/no/such/place")
    with pytest.raises(InvalidArgumentException):
        Watch(sdk, sbx, "/etc/passwd")
