"""Tests a database upgrade on a disk that is nearly full. Mounting that disk takes root."""

import pytest

from hullbox.domain.errors import HostError
from tests.unit.store.test_database import create_old_database, dump, editing, migrate


def test_without_room_for_the_copy_nothing_is_upgraded(small_disk):
    path = small_disk / "db"
    create_old_database(path)
    with editing(path) as connection:
        connection.execute("UPDATE sandboxes SET access_token = ?", ["x" * 5_000_000])
    old_contents = dump(path)
    with pytest.raises(HostError, match=r"Cannot copy the database .* disk is full"):
        migrate(path)
    assert dump(path) == old_contents
    assert list(small_disk.glob("db.*")) == []
