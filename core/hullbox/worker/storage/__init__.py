"""Looks after the filesystem on which a worker keeps disks and snapshots.

`filesystem` mounts it and names its directories. It has reflinks wherever they can be had, so that a copy of a disk
costs only what later changes. `built_in_disks` copies the built-in templates' disks into it, and `inventory` reports
what takes up its space.

Two parts keep it from filling up. `disk_guard` freezes guests that write while space is short, and `reclaimer` makes
sure that deleting still works on a full disk, and really frees space.
"""
