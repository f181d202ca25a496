"""Measures a server through E2B's own SDK, for `hullbox bench`.

A bare time says more about the host than about Hullbox. So each measurement has a baseline: the same work without
Hullbox, or a smaller case of it. The two are sampled alternately in one run, and the report gives their ratio.

`run` lists the parts of the benchmark and builds the report. A part is a function that takes a `target.Target` and a
`results.SampleSizes`, and yields `results.Measurement`s:

- `latency` times creating a sandbox, running a command and suspending.
- `requests` measures the server's CPU time for a request to a port and for a command, and a request beside a `flood`.
- `transfers` times uploads and downloads.
- `density` measures the memory of idle sandboxes.
- `gateway` measures the gateway's throughput, with no VM.
- `scale` measures what grows with the number of sandboxes, on a server that `scratch_server` starts.
- `footprint` measures an idle server's memory and the start of the command line, on such a server too.
- `pages` times lists, timelines, events and usage with very many stored sandboxes, on two such servers.
- `create_cpu` measures the server's CPU time for a create and its delete.

`null_server` is the baseline for the cost of the SDK and of HTTP. `subprocesses` runs it in a process of its own.
`cpu` counts the server's CPU time, and its baseline is `floor_server`.

Results are compared between releases, so a change here must not alter what is timed.
"""
