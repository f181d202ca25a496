"""Holds the gRPC interceptors that this process gives to its new channels, and to a worker's server.

Both lists are empty unless traces are on. `hullbox.server.tracing` fills them.
"""

import grpc

TRACE_HEADER = "traceparent"
"""This header names the caller's span, as W3C Trace Context defines."""

for_channels: list[grpc.aio.ClientInterceptor] = []
for_servers: list[grpc.aio.ServerInterceptor] = []
