"""Builds what a VM boots from: the kernel, the initrd, the tools drive and the base disk.

Set-up downloads Debian's packages into one folder, and builds from that folder alone. So the way that
works without a network is the only way. Results go into a cache that every installation on the host
shares, and so they hold no key or certificate authority.
"""
