"""Keeps a sandbox's checkpoints, and rolls the sandbox back to them.

A checkpoint is a snapshot with a record that belongs to one sandbox. `service` takes, names and deletes checkpoints,
`rollback` returns a sandbox to one, and `intervals` takes those that a sandbox's policy asks for at an interval.
"""
