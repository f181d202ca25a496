"""Implements the host's client for the agent, which is the daemon in each VM (`hullbox.guest.agent`).

`client.Agent` stands for one guest. It groups the operations by subject, in `processes`, `files` and `history`. Each
operation opens a connection of its own through a `connection.Dialer`. The worker uses this client to bring a VM up, and
the engine to serve requests. Each gives the dialer its own way to get a socket in the VM's network namespace.
`spare_sockets` gets those in batches, and `kept_connections` holds idle connections to ports.

Other modules build on those operations. `ports` connects to the servers in a guest, and `listeners` finds them.
`scripts` runs the commands of a template's build and start, and `docker_steps` those of a Dockerfile. `disk` grows
the guest's filesystem, by sending it the program `grow_filesystem`.

The guest is untrusted, since root in it can replace the agent. So every reply is bounded in size and time, and is
checked against a `connection.Reply` model before use. The field names of those models, and of the dataclasses that are
sent as requests, are part of the protocol.
"""
