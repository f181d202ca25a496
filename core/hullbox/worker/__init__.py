"""What runs on one host, as root.

A `Cell` is everything that one VM holds: a folder, a network namespace, a uid, a cgroup and a process.
A `vmm` driver tells the process what to do. `Hypervisor` joins the two into boot, save, restore and
adopt, `Fleet` keeps the sandboxes' VMs, and `service` offers them to the engine.
"""
