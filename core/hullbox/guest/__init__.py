"""Runs inside the VM, on the standard library alone, and imports nothing else of Hullbox.

`init` prepares the system and then becomes the agent. The agent is the kernel's first process, so no signal and no
out-of-memory kill can end it. On a disk that asks for systemd, `systemd` starts that in a PID namespace, where it is
process 1 for every command and service. On other disks the agent is process 1 for them too, and reaps their orphans.

The host dials one TCP connection for each operation (`protocol`), and each gets a thread. Processes and their output
live in the agent, so a connection can be dropped at any time.
"""
