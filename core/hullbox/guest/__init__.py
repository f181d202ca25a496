"""Runs inside the VM, on the standard library alone, and imports nothing else of Hullbox.

`init` prepares the system and then becomes the agent, so the agent is process 1: no signal and no
out-of-memory kill can end it, and every orphan comes to it. The host dials one TCP connection for each
operation (`protocol`), and each gets a thread. Processes and their output live in the agent, so a
connection can be dropped at any time.
"""
