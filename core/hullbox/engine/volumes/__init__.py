"""Manages volumes, which are directories that outlive the sandboxes that mount them.

`service` creates, deletes and cleans up volumes. A `session` is one API request's access to a volume's files.
`hullbox.volumes` implements the files themselves, and the worker serves them to guests.
"""
