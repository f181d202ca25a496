"""Measures a server through E2B's own SDK, for `hullbox bench`.

A bare time says more about the host than about Hullbox. So each measurement has a baseline: the same work without
Hullbox, or a smaller case of it. The two are sampled alternately in one run, and the report gives their ratio.

`run` lists the parts of the benchmark and builds the report. A part is a function that takes a `target.Target` and a
`results.SampleSizes`, and yields `results.Measurement`s. The parts are in `sandboxes`, `server` and `gateway`.
`baselines` has what several of them are compared with, and `subprocesses` runs a module in a process of its own.

Results are compared between releases, so a change here must not alter what is timed.
"""
