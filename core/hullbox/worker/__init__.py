"""Runs sandboxes on one host, as root, on behalf of the engine.

The engine decides what should exist, and the worker carries that out. The worker has no database. All that it knows
is in its storage directory and its cgroups, so it can be killed at any moment, and the next worker adopts its VMs.

A call travels down through these parts:

- `service` receives the engine's gRPC calls.
- `sandboxes` holds the table of sandboxes, with one module for each operation, such as suspend or wake.
- `vm` boots, saves and restores one VM, and owns its directory, network namespace, cgroup and process.
- `vmm` has the drivers that speak to Firecracker and QEMU.

Beside them, `snapshots` stores VMs on disk and in the bucket, `storage` looks after the filesystem and its free space,
`oci` pulls and imports container images, `changes` has two disks compared, and `capacity` decides whether the host
has room. `measuring` reports what the VMs really use.

`daemon` puts the parts together. `watchdog` is a separate process that only a cluster's workers run.
"""
