"""Moves sandboxes between their states, and keeps their records true to what the workers hold.

Front ends call `service`. The package `operations` has a module for each operation, which reads from top to bottom:
`create`, `suspend` (with pause), `wake`, `fork`, `update`, `grow_disk` and `delete`. Three controllers act without a
request: `expiry`, `idle` and `reconcile`. `drain` suspends all the sandboxes of a machine before maintenance.

`create_requests` checks a create and finds its source, before that operation begins. `sizing` checks the size that a
create or a wake asks for, and `names` keeps names unique.

Every operation follows the same rules:

- It holds the sandbox's lock, which it gets with `StateChanger.locked`.
- It runs in a task of `BackgroundTasks`, so that it reaches its end even if the caller hangs up.
- It changes state through `StateChanger.change`, which stores the intent, calls the worker and stores what happened.
- It does not retry. If it cannot finish, it calls `SandboxRecords.reconcile_later`.

The operations share four modules. `state` has `StateChanger`, and `records` has `SandboxRecords`, which reads and saves
records. `transitions` has the rules for how a record changes, without any I/O. `cache` keeps running sandboxes usable
while PostgreSQL is unreachable.
"""
