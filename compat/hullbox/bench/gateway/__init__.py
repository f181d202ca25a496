"""Measures the gateway in network namespaces of its own, with no VM.

`throughput` compares it with `socat`. `processes` compares several gateway processes with one, and `clients` stands in
for the guests there.
"""
