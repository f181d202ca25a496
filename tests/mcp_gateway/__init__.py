"""These tests share one server with the MCP gateway, which pytest closes after the last test of this package."""
