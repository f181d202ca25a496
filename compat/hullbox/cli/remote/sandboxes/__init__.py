"""Holds the commands that act on sandboxes."""
