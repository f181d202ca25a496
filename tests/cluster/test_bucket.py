"""Files on their way through a real S3 server."""

import os
import random
import uuid

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.bucket import unpacking
from hullbox.bucket.digests import DigestCache
from hullbox.bucket.index import BLOCK_BYTES, Index
from hullbox.bucket.objects import Bucket
from hullbox.bucket.packing import Packer
from hullbox.config.settings import Settings
from hullbox.domain.errors import UnusableSnapshotError

_NEAR_A_BOUNDARY = st.builds(
    lambda block, off: max(block * BLOCK_BYTES + off, 0), st.integers(0, 6), st.integers(-5000, 5000)
)
_WRITES = st.lists(st.tuples(_NEAR_A_BOUNDARY, _NEAR_A_BOUNDARY, st.booleans()), max_size=3)


@pytest.fixture
def bucket_at(hub, monkeypatch):
    for name, value in hub.s3.credentials.items():
        monkeypatch.setenv(name, value)
    made = []

    def make(url="s3://hullbox"):
        made.append(Bucket(Settings(s3_url=url, s3_endpoint=hub.s3.url), str(uuid.uuid4())))
        return made[-1]

    yield make
    for bucket in made:
        bucket.delete(bucket.keys("saved") + bucket.keys("shared"))


@settings(max_examples=25)
@given(generations=st.lists(st.tuples(_WRITES, _NEAR_A_BOUNDARY), min_size=1, max_size=3))
def test_each_generation_of_a_file_comes_back_as_it_was(bucket_at, tmp_path_factory, generations):
    bucket, content, parent, seeds, chance = bucket_at(), bytearray(), None, {}, random.Random(0)
    for writes, length in generations:
        content = content[:length].ljust(length, b"\0")
        for start, size, is_zeros in writes:
            size = len(content[start : start + size // 3])
            content[start : start + size] = bytes(size) if is_zeros else chance.randbytes(size)
        (path := tmp_path_factory.mktemp("file") / "disk").write_bytes(content)
        parent = Packer(bucket, DigestCache()).pack(
            name := str(uuid.uuid4()), [path], parent=parent, built=list(seeds)[:1]
        )
        for number, some in enumerate(({}, seeds)):
            unpacking.unpack(
                bucket, unpacking.index_of(bucket, name).files["disk"], copy := path.with_name(f"{number}"), some
            )
            assert copy.read_bytes() == content
        seeds[path] = DigestCache().of(path)


def test_holes_stay_holes_and_what_is_there_is_not_sent_again(bucket_at, tmp_path):
    bucket, path = bucket_at(), tmp_path / "disk"
    with path.open("wb") as file:
        file.truncate(1024 * BLOCK_BYTES)
        file.write(os.urandom(8 * BLOCK_BYTES) + b"text" * BLOCK_BYTES)
    first = Packer(bucket, DigestCache()).pack("1", [path], parent=None, built=[])
    with path.open("r+b") as file:
        file.write(b"changed")
    second = Packer(bucket, DigestCache()).pack("2", [path], parent=first, built=[])
    assert {pack: round(size / BLOCK_BYTES) for pack, size in second.packs.items()} == {"saved/1": 8, "saved/2": 1}
    unpacking.unpack(bucket, second.files["disk"], tmp_path / "copy", {})
    assert (tmp_path / "copy").stat().st_blocks * 512 < 13 * BLOCK_BYTES

    bucket.delete(["saved/1.pack"])
    with pytest.raises(UnusableSnapshotError, match="missing from the bucket"):
        unpacking.unpack(bucket, second.files["disk"], tmp_path / "another", {})


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (Index(name="saved/1").encode()[:-1], "damaged"),
        (Index(name="saved/1", format_version=2).encode(), "newer Hullbox"),
        (
            zstandard.compress(b'{"format_version": 1, "name": "", "files": {"../a": {"length": 1, "mode": 0}}}'),
            "damaged",
        ),
    ],
)
def test_an_index_that_is_not_ours_is_refused(stored, cause):
    with pytest.raises(UnusableSnapshotError, match=cause):
        Index.decode(stored)
