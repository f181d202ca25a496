"""Defines what a sandbox may reach, and the credentials and identity tokens that the gateway adds to its requests."""
