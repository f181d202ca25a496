"""Starts a server's processes, gives each its privileges, and wires the other packages together inside them.

A server runs in one of three modes, and each has a module that reads from top to bottom:

- `standalone` is one machine that does everything (`hullbox serve`).
- `cluster_worker` is a machine that runs VMs for a cluster (`hullbox worker`).
- `replica` is one of a cluster's API servers (`hullbox serve --role api`).

A replica is a single process. The other two modes run as root, prepare the host, and then become a supervisor, which
starts the child processes of each role as `python -m hullbox.server.child ROLE`:

    role       runs as              standalone   cluster worker   job
    worker     root                 yes          yes              runs the VMs
    gateway    its own account      yes          yes              filters the sandboxes' egress
    front      the service account  yes                           serves the APIs and runs the engine
    relay      the service account               yes              holds the lease and takes the replicas' calls
    watchdog   root                              yes              freezes the VMs before the lease ends

`child` is a child's entry point, and `children` has the supervisor and the roles. To serve something new on the API's
port, change `front_end`.

The modes share the rest: `data_directory` locks and versions the data directory, `host_preparation` creates and mounts
what is in it, `listeners` binds the ports, `tls` provides certificates, and `process` and `logs` configure a process.
`webhooks` gives the engine its way to reach the receivers of webhooks. `tls_reload` replaces the certificate of a
running server, and `tracing` sends traces of its requests.

This package never imports `hullbox.cli`. Where a mode has to ask or tell the operator something on the terminal, the
command line passes it a callback.
"""
