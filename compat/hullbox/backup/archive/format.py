"""Defines the members of a backup's archive, in version 2 of its format.

The first member is `format`, as in version 1, and the second is `backup.json`. The last two are `problems.json` and
`sha256`, so an archive that was cut short lacks them. Those in between have their paths in a data directory, apart
from a cluster's objects, which are under `bucket/`. A later member replaces an earlier one of the same name.

A file without holes or shared blocks is an ordinary member. Any other has the header HULLBOX.length, and its content is
a series of pieces. A piece is a PIECE and, unless its bytes are the base's, those bytes. The base is the earlier file
that the header HULLBOX.base names. Whatever no piece covers is a hole.
"""

import json
import struct
import tarfile
from datetime import datetime

from pydantic import BaseModel

VERSION = 2
FORMAT = "format"
DESCRIPTION = "backup.json"
PROBLEMS = "problems.json"
DIGEST = "sha256"
"""This is the hash of the `identity` and the content of each earlier member, from the second on."""
BUCKET = "bucket"

LENGTH = "HULLBOX.length"
BASE = "HULLBOX.base"
REMOVED = "HULLBOX.removed"
"""A member with this header withdraws the file or directory of its name, which was deleted during the backup."""
PIECE = struct.Struct(">QQ?")
"""This has the offset, the length, and whether the base has the bytes at that same offset."""


class Description(BaseModel):
    """Says what an archive is a backup of."""

    id: str
    taken_at: datetime
    """The database was copied at this time."""
    release: str
    data_format: int
    """This is the content of the data directory's own `format` file."""
    is_cluster: bool


def identity(member: tarfile.TarInfo) -> bytes:
    """Return all that a reader uses of a member's header."""
    headers = [member.pax_headers.get(name) for name in (LENGTH, BASE, REMOVED)]
    return json.dumps([member.name, member.type.decode(), member.mode, member.size, member.linkname, headers]).encode()
