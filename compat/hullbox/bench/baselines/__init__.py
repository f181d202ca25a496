"""Provides what several parts of the benchmark are compared with.

`null_server` shows the cost of the SDK and of HTTP. `cpu` counts the server's CPU time, against that of `floor_server`.
"""
