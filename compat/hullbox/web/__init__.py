"""Serving HTTP: the listener, and what every front end needs to treat requests with care."""
