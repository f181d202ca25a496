"""Finds the worker for a sandbox, and does the recurring tasks that each worker needs.

A `directory` gives out handles on workers and chooses one for a new VM. Each worker has a timer for every
`WorkerTask`, and its `monitor` runs a task when that timer fires. Code that cannot finish something on a worker now
calls `WorkerDirectory.schedule`, and the task tries again. `history` remembers how much room the workers had.
"""
