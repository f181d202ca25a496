"""What runs on one host, as root.

A `Cell` is everything that one VM holds: a folder, a network namespace, a uid, a cgroup and a process.
A `vmm` driver tells the process what to do. `Hypervisor` joins the two into boot, save, restore and
adopt. A sandbox is either a `Resident`, with a VM, or a folder on a `Shelf`. `Fleet` moves sandboxes between
the two, and `service` offers them to the engine.
"""
