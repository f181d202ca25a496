"""Writes a backup's archive to memory, and unpacks one."""

import io
from contextlib import contextmanager
from datetime import UTC, datetime

from hullbox.backup.archive.format import Description
from hullbox.backup.archive.reader import ArchiveReader
from hullbox.backup.archive.writer import ArchiveWriter

DESCRIPTION = Description(
    id="b0123456789abcde", taken_at=datetime(2025, 1, 1, tzinfo=UTC), release="0", data_format=1, is_cluster=False
)


@contextmanager
def archived(on_write=lambda data: None):
    """Yield a writer and its stream, which is a whole archive after the block."""
    content = io.BytesIO()
    archive = ArchiveWriter(lambda data: (content.write(data), on_write(data)), DESCRIPTION)
    yield archive, content
    archive.finish([])


def unpack(content, directory):
    ArchiveReader(io.BytesIO(content), "The archive").unpack(lambda name: directory / name, lambda written: None)
    return directory
