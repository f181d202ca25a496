"""Implements the code interpreter, which is an HTTP server in front of Jupyter kernels.

It runs inside the VM, from the tools drive, on the template's own Python. A client sends a cell, which is one piece of
code, to a context, which is one kernel with its state. The reply is a stream of JSON lines.

The server's process uses these modules:

- `server` is the program, `launcher` starts it in the background, and `warming` prepares the first kernel.
- `routes` speaks the HTTP of E2B's code interpreter, and `lines` turns Jupyter's messages into its reply.
- `context` runs cells in one kernel, and `languages` decides which kernel that is.
- `variables` sets environment variables in the kernels of R and Java, which come from the disk.

Each kernel is a process of its own:

- `python_kernel` is IPython's kernel. `formats` adds data and charts to its results, with the help of `values`,
  `charts` and `libraries`.
- `child_kernel` runs JavaScript, TypeScript or bash in one long-lived child process.

Disks of earlier releases boot with this code too, so it may require only the packages that the first release had.
"""
