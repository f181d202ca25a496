"""Measures operations on sandboxes, on the operator's own server.

- `latency` times creating a sandbox, running a command and suspending, and `checkpoints` a checkpoint and a rollback.
- `requests` measures the server's CPU time for a request to a port and for a command, and a request beside a `flood`.
- `create_cpu` measures the server's CPU time for a create and its delete.
- `timeline` measures what recording adds to a command.
- `transfers` times uploads and downloads.
- `density` measures the memory of idle sandboxes.
"""
