"""Runs single VMs, and knows nothing of sandboxes.

`VmResources` owns all that one VM holds on the host: a directory, a `network` namespace with a uid, its `cgroups`, its
`console` and the VMM's process. `VmManager` joins those with a driver from `hullbox.worker.vmm` into boot, pause, save,
restore and kill. A VM that has come up is a `Vm`, which `instance` defines together with its record on disk.

A VM outlives the worker that started it. `adoption` finds it again from its directory and its cgroup.
"""
