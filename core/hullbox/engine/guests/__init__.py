"""Reaches the agents inside running sandboxes.

`connections` gives front ends a client for a sandbox's agent, and ends their requests when the sandbox stops.
`history` reads the metrics and the process log that a guest records, and keeps them while its sandbox is paused.
`start_command` starts a template's processes after a boot.
"""
