"""Brings templates and data here from hosted E2B, as a client of both servers."""
