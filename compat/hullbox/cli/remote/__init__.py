"""Defines the commands that call a server's API. They need no root, and the server may be on any machine.

A command that is decorated with `connection.with_client` gets the flags that choose a server, and receives an
`ApiClient` as its first argument. The longer jobs have packages of their own: `hullbox.migrate` and `hullbox.bench`.
"""
