"""Builds a network with no route out, in which a test can let a sandbox send traffic and see exactly what arrives.

There are two network namespaces. The server runs in one, which is `world.host`. The other has the test hosts, such as
`a.test`, and the DNS servers that name them. Every test host records what reaches it. A test has to be inside
`world.host.entered()` to reach the server, and the fixtures in tests/egress/conftest.py put it there.

- `world` makes the namespaces and the test hosts, and lists their names and addresses.
- `web` has the test hosts' answers.
- `socks` runs a real SOCKS5 proxy among them.
- `server` starts a real server in that network.
- `guest` lets a test write a sandbox's traffic byte by byte.
"""
