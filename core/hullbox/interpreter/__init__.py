"""The code interpreter. It runs inside the VM, from the tools drive, on the template's own Python.

`server` is the program, and `routes` speaks the HTTP of E2B's code interpreter. It keeps a `context` for each Jupyter
kernel. Python's kernel is IPython's with a few additions. Those of JavaScript, TypeScript and bash are wrapper kernels
around one long-lived child. Those of R and Java come from the disk.

Disks of earlier releases boot with this code too, so it may require only the packages that the first release had.
"""
