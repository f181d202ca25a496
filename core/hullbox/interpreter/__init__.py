"""The code interpreter. It runs inside the VM, from the tools drive, on the template's own Python.

`server` speaks the HTTP of E2B's code interpreter, and keeps a `context` for each Jupyter kernel. Python's kernel is
IPython's with a few additions. Those of JavaScript and bash are wrapper kernels around one long-lived child.
"""
