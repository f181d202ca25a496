"""Holds what the tests share. The fixtures that are made from it are in the `conftest.py` files.

A test runs against one of four kinds of installation:

- `in_memory` is the real engine with a stand-in worker and gateway. It needs no root and no VM.
- `server` is a real `hullbox serve`, whose sandboxes may reach nothing.
- `sealed` is such a server in a network with no route out, among test hosts that its sandboxes can reach.
- `cluster` is the Helm chart's replicas and workers, in that same network.

The other modules help a test to do one thing:

- To check a result: `waiting` waits for a condition, `contract` compares a reply with the OpenAPI document, `leftovers`
  finds leaks on the host, and `work` proves that a sandbox has kept its memory.
- To make test data: `records` for the stores, `teams` for keys, `images` for container images, `building` for
  templates, and `tree` for a copy of the repository.
- To run a service: `postgres`, `http` for a web server, and `mirrors` for Debian's and Python's packages.
- To run a client: `browser`, `buildah`, `conformance`, `websocket_pipe`, and `example` for the manual's code.
- To crash a server at a chosen step: `tripwire`.

`asynchronous`, `marks` and `scheduling` extend pytest.
"""
