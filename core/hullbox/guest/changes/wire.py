"""Defines what the host and the comparing program say to each other, in the frames of `hullbox.guest.protocol`.

The program always comes from the host's own release, so this protocol has no version.

The program prints a line when it listens. The host connects and sends the request. From then on the program leads, with
messages whose "op" is one of these:

- `read` has a `disk`, a `block` and a `count`. The host answers with a DATA frame of those blocks.
- `compare` has `ranges`, each with a block of the old disk, a block of the new disk and a count. The host numbers all
  those pairs of blocks from 0, and answers with a DATA frame that has the `POSITION` of each pair that differs.
- `changes` has a batch of `changes` for a list. A patch or an archive comes in DATA frames instead.
- `end` says whether the list was `truncated`, and is the last message.
"""

import struct

from hullbox.guest.protocol import MAX_DATA_BYTES

PORT = 49984
BLOCK_BYTES = 4096
OLD = 0
NEW = 1

POSITION = struct.Struct("!I")
MAX_READ_BLOCKS = MAX_DATA_BYTES // BLOCK_BYTES
MAX_COMPARED_BLOCKS = MAX_DATA_BYTES // POSITION.size
MAX_COMPARED_RANGES = 1024
MAX_BATCH_CHANGES = 200

MAX_PATH_BYTES = 4096
MAX_LISTED_PATH_BYTES = 32 * 1024 * 1024
"""The paths of all changes together are no longer than this."""
MAX_OUTPUT_BYTES = 8 * 1024**3
"""A patch or an archive is no larger than this."""
