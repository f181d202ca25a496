"""Connects a worker to its cluster. The relay runs without root, where a single machine has its front end.

It is the only process on a worker that the replicas can reach, and it has three jobs:

- `lease` renews the worker's lease, which is what allows the worker's VMs to run.
- `forwarding` passes the engine's gRPC calls on to the worker and the gateway, and the gateway's on to a replica.
- `service` carries TCP connections to guests.

Every call from a replica passes the `lease_guard`. `kubernetes` learns when the worker's node is being drained, and
`daemon` puts the parts together.
"""
