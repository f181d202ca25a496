"""Carries out the changes to a sandbox, with one module for each operation.

The engine asks for `start`, `claim`, `pause`, `suspend`, `wake`, `snapshot`, `grow_disk` and `stop`. The worker runs
`adopt` when it starts. Two modules hold shared steps: `admission` finds room for a new VM, and `saving` writes a VM to
disk.

An operation is a function that takes the `SandboxManager`. It passes its steps to `SandboxManager.change`, which runs
them under the sandbox's lock, and to their end even if the caller goes away. The engine repeats a request whose
answer it did not get, so every operation must be safe to repeat.

To add one, write its module here, and add its call to `proto/worker.proto`, `worker.service` and `rpc.worker`.
"""
