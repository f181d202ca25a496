"""Makes the action log's records from the requests to both APIs. `hullbox.engine.actions` stores them.

routes      The table that gives each route its action, its target and the fields that may be recorded.
rules       What an entry of that table means.
middleware  Watches each request, and holds its reply back until its record is stored.
"""
