"""Copies templates and data from hosted E2B, which is the source, to a Hullbox server, which is the target.

It is only a client of the two servers, and it does two separate jobs.

Templates are built again from their files. `projects` finds and reads each `e2b.toml` and `e2b.Dockerfile`, and
`building` sends one to the target. A Dockerfile can be read in two ways:

- As Docker reads it. The server interprets the file, and `docker_context` chooses the local files that it needs.
- As E2B's SDK reads it, which is the default of `hullbox templates build`. `step_plan` turns the file into steps, and
  `step_context` chooses the local files.

Data is copied through E2B's public API, which `e2b_api` speaks to both servers. `volumes` copies a volume. `sandboxes`
copies directories into a new sandbox, with `guest_files` to list them and `resuming` to keep a paused source running.
Every copy is checked against a checksum and then recorded in `progress`, so a second run copies only what has changed.
"""
