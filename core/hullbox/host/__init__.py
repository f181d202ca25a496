"""Wraps what Hullbox needs from the Linux host that it runs on. Nothing here knows about sandboxes.

- Files: `files` writes durably and makes reflinks, `extents` finds where two reflinked files differ, and `checksums`
  uses that to checksum a large file by reading only what changed. `shared_locks` lets processes see each other's locks.
- Programs: `programs` runs them, and `packages` installs those that are missing.
- The kernel: `linux` has the system calls that Python lacks, `kvm` chooses the VMM, and `privileges` gives up root.
  `loop_devices` makes the device files that a container lacks.
- `certificates` makes certificate authorities and issues their certificates.
- `lease` is the file through which a cluster's worker learns how long its VMs may run.

Every function here blocks, so call a slow one in a thread.
"""
