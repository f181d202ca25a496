"""Builds templates.

A build's steps run in a sandbox of the team that the team does not see (`sandboxes`), so they have the same isolation,
gateway and clean-up as any other. The disk is saved after each step, as a cached layer for later builds (`layers`).
The last layer is booted again, its start command is run, and its memory is saved. Only then do the tags move.

`service` queues and cancels builds, and `runner` takes one from start to end. A recipe is either E2B's list of `steps`
or a Dockerfile (`docker_stages` and `docker_operations`).

- `uploads` stores the files that clients send for COPY steps, and `log` stores a build's output.
- `identical` lets a build share the outcome of an identical one that is already running.
- `snapshot_refresher` saves a build's memory again when its snapshot can no longer be restored.
- `size_snapshots` saves a build's memory at each other size that sandboxes are created at.
- `dependencies` lists the services that all of these share.
"""
