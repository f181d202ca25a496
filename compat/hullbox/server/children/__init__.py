"""Starts a server's child processes, and says what each of them runs.

The `supervisor` starts, restarts and stops them, and `protocol` is what it and a child say to each other. `roles` says
what each role runs and when it gives up root. A large host has several processes for two of the roles, which
`front_ends` and `gateways` describe.
"""
