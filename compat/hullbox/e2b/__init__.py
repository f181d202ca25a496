"""E2B's API, on one port: the REST routes, and `envd`, the daemon that E2B runs inside each sandbox.

We answer envd's routes here on the host, and translate them for our own agent. Every E2B quirk lives in
this package.
"""
