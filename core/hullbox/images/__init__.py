"""Builds what a VM boots from: the kernel, the initrd, the tools drive and the disks of the built-in templates.

`catalog` decides which of these the settings call for, and builds them. Each is an entry of the `cache`, whose
name holds a hash of its recipe. So changing a script or a list of packages makes the next set-up build it again.

- `kernel`, `initrd`, `tools` and `firecracker` make what every VM needs.
- `base` makes the base disk. `recipes` make the other templates' disks from it, by way of `layering`.
- `debian`, `wheels` and `npm` download the packages that those install.
- `background` lets steps overlap, and `memory_scratch` keeps the base disk's tree in memory while it is built.

Set-up first downloads into one directory, and then builds from that directory alone. So a build without a network takes
the same path as any other. Every installation on the host shares the cache, so its images hold no key and no
certificate authority.
"""
