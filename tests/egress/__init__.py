"""These tests share one server in the sealed network, which pytest closes after the last test of this package."""
