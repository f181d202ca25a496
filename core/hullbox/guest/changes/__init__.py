"""Compares two disks of a sandbox, in a short-lived VM that belongs to no sandbox.

The host must not parse what a guest has written, and the sandbox itself could lie. So this program reads both ext4
filesystems, and the host only serves raw blocks and says which of them differ. The host imports only `wire`.

- `program` takes the request, and sends the result as a list, a `patch` or an `archive`.
- `disks` fetches blocks from the host, and `journal` finds those whose latest version is still in the journal.
- `ext4` reads inodes, directories and files.
- `inodes` finds the inodes that differ, from the blocks of the inode tables that differ.
- `search` finds the directories that lead to those inodes, and `walk` compares only those directories.
- `selection` applies the request's paths and patterns, and `managed` leaves out what Hullbox itself has written.
"""
