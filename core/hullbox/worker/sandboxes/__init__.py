"""Keeps track of the sandboxes on this host, and moves them between running, paused, suspended and deleted.

A sandbox is in one of three places:

- With a VM, it is a `RunningSandbox` in `SandboxManager.running`. That includes a paused sandbox, whose VM is frozen,
  and a warm VM, which waits frozen in a pool until it is claimed.
- Without one, it is a snapshot in `SandboxManager.suspended`.
- If its VM has ended on its own, it is in `SandboxManager.dead_vms` until its disk has been recovered. It then is a
  suspended sandbox without memory.

`manager` holds that state, and the rule that a sandbox has one change at a time. `operations` has one module for each
change, and `queries` has what only reads. `lifespan` adopts the sandboxes when the worker starts, and lets go of them
when it stops. `fencing` and `notifications` are parts of the manager, and `activity`, `volume_mounts` and `warm_marker`
are parts of a `RunningSandbox`.
"""
