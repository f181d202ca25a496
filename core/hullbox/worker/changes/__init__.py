"""Compares two disks of a sandbox, without the host parsing either.

`service` takes a request and owns the VM in which `hullbox.guest.changes` runs. `disks` finds the two disks' files,
`session` speaks to that program, and `blocks` reads and compares the raw blocks that the program asks for.
"""
