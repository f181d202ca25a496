"""These tests share one upgraded server, which pytest closes after the last test of this package."""
