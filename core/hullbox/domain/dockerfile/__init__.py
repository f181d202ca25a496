"""Dockerfiles with the meaning that Docker gives them. Free of I/O.

`parsing` splits a file into stages, and `evaluation` turns each instruction into `operations` for a build's VM. The
server evaluates a file to build it. The command line evaluates it too, to find mistakes and the files to upload.
"""
