"""Speaks to the virtual machine monitors (VMMs), with one driver for each.

`driver` defines what a driver does. `firecracker` is the one for real use, and `qemu` emulates a machine on hosts that
have no usable KVM. Both run the same kernel, disks, agent and network.

The other modules serve QEMU alone. `private_pages` finds the memory that a guest has changed, and `tsc` and `timer`
keep an emulated guest's clocks right on a busy host.
"""
