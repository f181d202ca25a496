"""A data directory belongs to one server at a time, and is never mistaken for another kind of directory."""

import os

import pytest

from hullbox.config.layout import Layout
from hullbox.domain.errors import HostError
from hullbox.server import data_directory


@pytest.fixture
def layout(tmp_path, monkeypatch):
    monkeypatch.setattr(data_directory, "_FIRST_START_BYTES", 0)
    monkeypatch.delenv("SUDO_UID", raising=False)
    return Layout(tmp_path / "data")


def test_the_lock_names_its_server_and_keeps_a_second_one_out(layout):
    assert data_directory.server_pid(layout) is None
    with data_directory.lock(layout):
        assert data_directory.server_pid(layout) == os.getpid()
        with pytest.raises(HostError, match=rf"another server \(pid {os.getpid()}\)"), data_directory.lock(layout):
            pass
    assert data_directory.server_pid(layout) is None


def test_a_newer_format_is_refused(layout):
    data_directory.ensure_format(layout)
    layout.format_file.write_text("999\n")
    with pytest.raises(HostError, match="'999', from a newer Hullbox"):
        data_directory.ensure_format(layout)


def test_a_directory_that_holds_one_of_our_names_is_not_taken_over(layout):
    layout.volumes.mkdir(parents=True)
    with pytest.raises(HostError, match="is not a Hullbox data directory"):
        data_directory.ensure_format(layout)
    assert not layout.format_file.exists()


def test_the_first_key_is_created_once_and_is_private(layout):
    data_directory.ensure_format(layout)
    assert data_directory.ensure_first_key(layout) == data_directory.ensure_first_key(layout)
    assert layout.key_file.stat().st_mode & 0o777 == 0o600
    layout.key_file.write_text("damaged")
    with pytest.raises(HostError, match="does not hold an API key"):
        data_directory.ensure_first_key(layout)
