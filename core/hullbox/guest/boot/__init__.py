"""Prepares a VM's Linux system before the agent starts. `hullbox.guest.init` calls these modules in order.

- `kernel` mounts the kernel's filesystems, and sets up devices, modules and limits.
- `root_filesystem` writes the few files that every boot needs.
- `network` brings up the interfaces.
- `cgroups` reserves resources for the agent.
- `systemd` runs the disk's systemd if the disk asks for it, and `run_directory` gives that a /run in memory.

`system_files` is different: it writes its configuration files once, when a disk is built, and a boot only reads them.
"""
