"""The host's client for the guest agent.

The guest is hostile, so every reply is bounded in size and time and checked against a model before use.
The worker uses this client to bring a VM up, and the engine to serve requests, each with its own way to
get a socket in the VM's network namespace.
"""
