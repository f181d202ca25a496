"""Puts files in the bucket. Everything blocks."""

import hashlib
import json
import os
import secrets
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import zstandard

from hullbox.bucket.digests import Digests, Sums
from hullbox.bucket.index import BLOCK_BYTES, Block, File, Index
from hullbox.bucket.objects import INDEX, PACK, SAVED, SHARED, Bucket
from hullbox.domain.errors import UnusableSnapshotError

# A pack is kept whole while anything needs it. So one of which less than this is of use is not referred to.
_LEAST_SHARE = 0.25


class Packer:
    def __init__(self, bucket: Bucket, digests: Digests) -> None:
        self._bucket = bucket
        self._digests = digests
        self._shared: dict[str, Index] = {}
        self._sharing = threading.Lock()

    def pack(
        self,
        saved_id: str,
        paths: Collection[Path],
        *,
        parent: Index | None,
        built: Collection[Path],
        ancestors: Path | None = None,
    ) -> Index:
        """`built` are Hullbox's own files. `ancestors` is a folder with earlier versions, which only saves reading."""
        sums = {path: self._digests.of(path, ancestors and ancestors / path.name) for path in paths}
        known = [parent] if parent else []
        for path in paths:
            counts = {
                own: len(self._digests.of(own).items() & sums[path].items()) for own in built if own.name == path.name
            }
            if any(counts.values()):
                known.append(self.share(max(counts, key=counts.__getitem__)))
        index = self._send(f"{SAVED}/{saved_id}", sums, known)
        self._bucket.put(index.name + INDEX, index.encode())
        return index

    def share(self, path: Path) -> Index:
        """One of Hullbox's own files is sent once, by whichever worker first needs it, and is never deleted."""
        sums = self._digests.of(path)
        key = f"{SHARED}/{hashlib.sha256(json.dumps([path.name, sorted(sums.items())]).encode()).hexdigest()}"
        with self._sharing:
            if key not in self._shared:
                with suppress(FileNotFoundError, UnusableSnapshotError):
                    self._shared[key] = Index.decode(self._bucket.get(key + INDEX))
            if key not in self._shared:
                # Two workers may do this at once, so each gives its pack a name of its own.
                index = self._send(f"{key}-{secrets.token_hex(4)}", {path: sums}, [])
                self._bucket.put(key + INDEX, index.encode())
                self._shared[key] = index
            return self._shared[key]

    def _send(self, name: str, sums: Mapping[Path, Sums], known: list[Index]) -> Index:
        index = Index(name=name)
        sizes = {pack: size for other in known for pack, size in other.packs.items()}
        for path in sums:
            status = path.stat()
            index.files[path.name] = file = File(length=status.st_size, mode=status.st_mode & 0o777)
            for other in known:
                theirs = other.files[path.name].blocks if path.name in other.files else {}
                file.blocks |= {n: block for n, block in theirs.items() if sums[path].get(n) == block.sha256}
        used: Counter[str] = Counter()
        for block in (block for file in index.files.values() for block in file.blocks.values()):
            used[block.pack] += block.end - block.start
        index.packs = {p: sizes[p] for p in used if p.startswith(SHARED) or used[p] >= _LEAST_SHARE * sizes[p]}
        for file in index.files.values():
            file.blocks = {number: block for number, block in file.blocks.items() if block.pack in index.packs}
        if any(len(sums[path]) > len(index.files[path.name].blocks) for path in sums):
            failures: list[OSError] = []
            try:
                self._bucket.put(name + PACK, _compressed(index, sums, failures))
            finally:
                if failures:
                    raise failures[0]
        return index


def _compressed(index: Index, sums: Mapping[Path, Sums], failures: list[OSError]) -> Iterator[bytes]:
    """The blocks that the index lacks, which it gains. The S3 client would pass a failure to read for its own."""
    compressor, position = zstandard.ZstdCompressor(level=1), 0
    try:
        for path, digests in sums.items():
            blocks = index.files[path.name].blocks
            with path.open("rb", 0) as file:
                for number in sorted(digests.keys() - blocks.keys()):
                    frame = compressor.compress(os.pread(file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES))
                    blocks[number] = Block(digests[number], index.name, position, position + len(frame))
                    index.packs[index.name] = position = position + len(frame)
                    yield frame
    except OSError as error:
        failures.append(error)
