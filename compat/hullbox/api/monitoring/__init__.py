"""Serves the Prometheus metrics, and the probes of liveness and readiness. None of them takes a key.

- `probes` answers /livez and /readyz.
- `app` counts requests, and answers /metrics with those counts, the engine's counters and the gauges.
- `gauges` and `workers` read the present state of the installation and of its workers at each scrape.

A cluster worker's relay serves the probes too, so this package does not import FastAPI, which would slow its start.
"""
