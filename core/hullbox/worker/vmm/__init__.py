"""One driver for each VMM. They run the same kernel, disks, agent and network."""
