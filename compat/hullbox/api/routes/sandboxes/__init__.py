"""Holds the routes under /v1/sandboxes."""
