"""These tests share one cluster, which pytest closes after the last test of this package."""
