"""A watched tree reports changes by their paths below its root."""

import contextlib

from hullbox.guest.files.inotify import WatchedTree
from hullbox.guest.protocol import Change


def test_a_recursive_watch_reports_what_a_new_directory_already_holds_and_follows_it(tmp_path):
    with contextlib.closing(WatchedTree(str(tmp_path), recursive=True)) as tree:
        (tmp_path / "a/b").mkdir(parents=True)
        assert tree.read() == [("a", Change.CREATE), ("a/b", Change.CREATE)]
        assert tree.read() is None

        (tmp_path / "a/b/file").write_text("text")
        assert tree.read() == [("a/b/file", Change.CREATE), ("a/b/file", Change.WRITE)]

        (tmp_path / "a").rename(tmp_path / "c")
        assert tree.read() == [("a", Change.RENAME), ("c", Change.CREATE)]
