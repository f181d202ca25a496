"""Runs the engine as one of several replicas, over many workers.

PostgreSQL decides whatever the replicas could disagree on. This package has the cluster's side of each interface in
`engine.dependencies`: the `coordinator`, the worker `directory` and the `snapshot_storage`.

Workers call the gRPC `service` to join and to renew their leases. The `registry` keeps track of them, and has one
replica monitor each worker. When a worker is drained or lost, `rescheduling` wakes its sandboxes on other workers.
"""
