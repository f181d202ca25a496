"""Lets Hullbox's processes talk to each other.

Commands travel as gRPC calls. The files in `proto` define them, and `generated` has the code that is made from those.
`worker`, `gateway` and `cluster` each wrap one service in a client that raises the domain's errors, and `wire` has the
conversions that the clients and the servers share. A single machine uses Unix sockets, and a cluster `mutual_tls`.

A guest's bytes take another way, so that they never pass through root. On a single machine, the worker gives the front
end a socket in the guest's network through `handoff`. In a cluster the relay takes that socket, and a replica reaches
it through a `tunnel`.
"""
