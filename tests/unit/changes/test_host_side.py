"""The host's side of a comparison: it reads few blocks, and bounds whatever the program sends."""

import random
from contextlib import suppress

import pytest

from hullbox.agent_client.connection import AgentError
from hullbox.domain.errors import InvalidError
from hullbox.guest.changes import wire
from hullbox.guest.connection import Connection
from hullbox.host import extents
from hullbox.worker.changes.blocks import DiskFiles
from tests.harness.disk_images import BLOCK_BYTES, compare

CHANGE = {"path": b"/a".hex(), "change": "added", "type": "file", "size_bytes": 1}


@pytest.fixture
def blank(tmp_path):
    (tmp_path / "blank").write_bytes(bytes(BLOCK_BYTES))
    return tmp_path / "blank"


def sending(*items):
    """Return a program that sends these messages and pieces of data, and then waits for the host to hang up."""

    def serve(connection):
        host = Connection(connection)
        with suppress(OSError):
            host.receive()
            for item in items:
                (host.send_data if isinstance(item, bytes) else host.send)(item)
            host.receive()

    return serve


@pytest.mark.parametrize(
    "message",
    [
        b"bytes instead of a list",
        {"op": "unknown"},
        {"op": "read", "disk": 2, "block": 0, "count": 1},
        {"op": "read", "disk": 0, "block": -1, "count": 1},
        {"op": "read", "disk": 0, "block": 2**60, "count": 1},
        {"op": "read", "disk": 0, "block": 0, "count": wire.MAX_READ_BLOCKS + 1},
        {"op": "compare", "ranges": [[0, 1, wire.MAX_COMPARED_BLOCKS], [0, 1, 1]]},
        {"op": "compare", "ranges": [[0, 1, 1]] * (wire.MAX_COMPARED_RANGES + 1)},
        {"op": "changes", "changes": [CHANGE] * 3},
        {"op": "changes", "changes": [CHANGE | {"path": b"relative".hex()}]},
        {"op": "changes", "changes": [CHANGE | {"path": "2f" * (wire.MAX_PATH_BYTES + 1)}]},
        {"op": "changes", "changes": [CHANGE | {"change": "\x1b"}]},
    ],
    ids=lambda message: str(message)[:60],
)
def test_a_message_outside_the_limits_ends_the_comparison(blank, message):
    with pytest.raises(AgentError, match=r"^It (sent|asked|listed)"):
        compare(blank, blank, serve=sending(message), limit=2)


def test_a_patch_is_text_and_is_bounded_whatever_the_program_sends(blank, monkeypatch):
    end = {"op": "end", "truncated": False}
    assert compare(blank, blank, serve=sending(b"\xff\xc3", b"\xa9", end), format="diff").data.decode() == "\ufffdé"
    monkeypatch.setattr(wire, "MAX_OUTPUT_BYTES", 5)
    with pytest.raises(InvalidError, match="more than 5 bytes"):
        compare(blank, blank, serve=sending(b"abc", b"def", end), format="diff")


@pytest.mark.parametrize("seed", range(5))
def test_only_blocks_that_the_files_do_not_share_are_read(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    unshared = sorted(rng.sample(range(600), 30))
    differing = set(rng.sample(unshared, 10))
    (tmp_path / "old").write_bytes(bytes(600 * BLOCK_BYTES))
    (tmp_path / "new").write_bytes(b"".join(bytes([number in differing]) * BLOCK_BYTES for number in range(600)))
    ranges = [(number * BLOCK_BYTES, (number + 1) * BLOCK_BYTES) for number in unshared]
    monkeypatch.setattr(extents, "differences", lambda old, new: ranges)
    with (tmp_path / "old").open("rb") as old, (tmp_path / "new").open("rb") as new:
        disks = DiskFiles(old, new)
        assert disks.compare([(0, 0, 250), (250, 250, 350)]) == sorted(differing)
        assert disks.blocks_read == 2 * len(unshared)
        assert disks.compare([(5000, 0, 600)]) == sorted(differing)
