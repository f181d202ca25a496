"""Stores VMs as snapshots, and starts VMs from them.

A snapshot is a directory with a `manifest` and a disk. If its memory was saved too, it also has everything that the
memory needs to run. The directory is written under a name that ends in `.partial`, and gets its real name once all of
it is on disk. A suspended sandbox, a user's snapshot and a template's snapshot all have this form.

- `directory` is a directory of snapshots on this host.
- `backend` decides where a snapshot is kept for good. On a single machine that is the local store. In a cluster it is
  the bucket, and `bucket_backend` uses the local store as a cache. `transfer` does the uploads and downloads.
- `built_in` makes the snapshots of the built-in templates, and `size_cache` limits how many other sizes have one.
- `finalizing` makes a snapshot of the files that a VM has just been saved to, and `verification` checks one before it
  is used. With the `checksum_cache`, a save reads only what has changed.
"""
