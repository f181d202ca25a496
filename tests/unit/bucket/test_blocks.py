"""Checks which blocks of a file are uploaded and downloaded, and that the file comes back as it was."""

import random

import pytest

from hullbox.bucket import unpacking
from hullbox.bucket.digests import DigestCache
from hullbox.bucket.index import BLOCK_BYTES
from hullbox.bucket.packing import Packer
from hullbox.domain.errors import UnusableSnapshotError
from tests.unit.bucket.memory_bucket import MemoryBucket


@pytest.fixture
def write_disk(tmp_path_factory):
    """Return a function that writes a file with one block for each letter. A dot is a block of zeros."""

    def write(letters, tail=b""):
        path = tmp_path_factory.mktemp("snapshot") / "disk"
        with path.open("wb") as file:
            for letter in letters:
                file.write(bytes(BLOCK_BYTES) if letter == "." else random.Random(letter).randbytes(BLOCK_BYTES))
            file.write(tail)
        return path

    return write


def upload(bucket, snapshot_id, path, parent=None, built=()):
    return Packer(bucket, DigestCache()).pack(snapshot_id, [path], parent=parent, built=built)


def download(bucket, snapshot_id, path, seeds=()):
    file = unpacking.index_of(bucket, snapshot_id).files["disk"]
    unpacking.unpack(bucket, file, path, {seed: DigestCache().of(seed) for seed in seeds})
    return path.read_bytes()


def blocks_by_pack(index):
    return {pack: round(size / BLOCK_BYTES) for pack, size in index.packs.items()}


def test_zeros_are_left_out_and_neighbouring_blocks_are_fetched_together(write_disk, tmp_path):
    bucket = MemoryBucket()
    disk = write_disk("abcde..fghij", tail=b"start" + bytes(9000) + b"end")
    assert blocks_by_pack(upload(bucket, "1", disk)) == {"saved/1": 10}
    assert download(bucket, "1", tmp_path / "copy") == disk.read_bytes()
    assert bucket.range_requests == 2


def test_a_parents_pack_is_reused_only_if_enough_of_it_is_needed(write_disk):
    bucket = MemoryBucket()
    parent = upload(bucket, "1", write_disk("abcde"))
    assert blocks_by_pack(upload(bucket, "2", write_disk("abcdX"), parent)) == {"saved/1": 5, "saved/2": 1}
    assert blocks_by_pack(upload(bucket, "3", write_disk("a...X"), parent)) == {"saved/3": 2}


def test_the_most_similar_built_file_is_shared(write_disk):
    index = upload(MemoryBucket(), "1", write_disk("abX"), built=[write_disk("aY"), write_disk("abc")])
    assert {pack.partition("/")[0]: blocks for pack, blocks in blocks_by_pack(index).items()} == {
        "shared": 3,
        "saved": 1,
    }


def test_blocks_that_a_seed_has_are_not_downloaded(write_disk, tmp_path):
    bucket = MemoryBucket()
    disk = write_disk("abc", tail=b"end")
    upload(bucket, "1", disk)
    seeds = [write_disk("aXc"), write_disk("Xb.", tail=b"end")]
    assert download(bucket, "1", tmp_path / "copy", seeds) == disk.read_bytes()
    assert bucket.range_requests == 0


def test_a_damaged_pack_is_refused(write_disk, tmp_path):
    bucket = MemoryBucket()
    upload(bucket, "1", write_disk("a"))
    bucket.objects["saved/1.pack"] = bucket.objects["saved/1.pack"][::-1]
    with pytest.raises(UnusableSnapshotError, match="does not match its checksum"):
        download(bucket, "1", tmp_path / "copy")


def test_a_disk_that_has_grown_gets_the_same_digests_with_and_without_its_ancestor(write_disk):
    ancestor, grown = write_disk("ab"), write_disk("ax..c")
    digests = DigestCache().of(grown, ancestor)
    assert digests == DigestCache().of(grown)
    assert sorted(digests) == [0, 1, 4]
