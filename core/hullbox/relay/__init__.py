"""A worker's one door to the cluster. It runs without root, where one machine has its front end.

It holds the worker's lease, passes the engine's calls on to the worker and the gateway, and carries connections to
guests.
"""
