"""Keeps the action log, which says who changed what through the API. `hullbox.web.actions` makes its records.

notes     What the engine finds out during a request, such as the caller's key and what a name stands for.
refusals  The limit on the rate at which refusals are recorded.
service   `ActionLog`, which commits records in groups, searches them and deletes old ones.
"""
