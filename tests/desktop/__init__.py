"""These tests share one server with the desktop, which pytest closes after the last test of this package."""
