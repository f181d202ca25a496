"""Takes, restores and verifies backups, for `hullbox backup`, `hullbox restore` and `hullbox backups`.

A backup is one `archive`, which is a stream. It goes to a file or to a `restic` repository, and `destinations` hides
which. `taking` makes it in these steps, while the server serves:

1. `run` records the backup and pins every snapshot, so that none is deleted.
2. `records` copies the database. It has the server take a snapshot of each sandbox in that copy, and marks the sandbox
   there as suspended. From then on, only the snapshots that the copy needs stay pinned.
3. `contents` writes those snapshots, which never change, and `volumes` writes each volume as it is at one moment.
4. The copy of the database is written last, without the volumes that were deleted meanwhile.

`restoring` unpacks an archive into a data directory, and `verifying` does that in a scratch directory and checks the
result. `stopped` has the first format, in which a stopped server's data directory is written to a file.
"""
