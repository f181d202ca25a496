"""Runs the tests on real Firecracker.

Without usable KVM, QEMU emulates a CPU with AMD-V, and the tests run in that VM: the lab. It has no
network. It sees this machine's files through a read-only share, so it runs the very same code.
"""
