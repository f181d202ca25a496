"""The web console: static files that call the native API."""
