"""Settings, and where an installation keeps its files."""
