"""Holds what the log says about the current request. Every process of a server imports this, so it imports little."""

from contextvars import ContextVar

request_log_fields: ContextVar[dict[str, str] | None] = ContextVar("log_fields", default=None)
"""These fields describe the request that the running code serves. Every line of the log carries them."""
