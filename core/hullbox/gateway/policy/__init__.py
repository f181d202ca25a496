"""Decides what a sandbox may reach, and which credentials its requests get.

Decisions are made at three levels:

1. A lookup or a connection gets a `Verdict` from `rules`: deny it, pass its bytes untouched, or inspect it.
   `addresses` says which addresses are not on the public internet. `services` adds the named services.
2. In an inspected connection, `http_requests` checks each request and works out the headers that the server gets.
3. `enforcer` applies both to one sandbox's traffic, records each decision, and holds that sandbox's limits.

`rules` and `http_requests` do no I/O. Whatever is refused raises an `EgressRefusalError`, which tells the guest why.

An injection is a header that the gateway adds to requests, and it may hold credentials. A credential's bindings name
the hosts, methods and paths that it may be sent to.
"""
