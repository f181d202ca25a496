"""These tests share one sealed network and its registry, which pytest closes after the last test of this package."""
