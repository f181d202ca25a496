"""Takes snapshots of sandboxes, and deletes those that nothing needs.

A snapshot is a VM's disk, usually with its memory. Templates, build layers, forks and the snapshots that users take
are all snapshots in this sense. `service` takes one and keeps it while it is in use. `user_snapshots` gives one a
name, so that it lasts, and `backups` takes those that stand for sandboxes in a backup.

`storage` hides where snapshots are kept: on the worker's disk for a single machine, and in
object storage for a cluster (`cluster.snapshot_storage`).
"""
