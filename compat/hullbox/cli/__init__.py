"""The `hullbox` command, and the one place that wires the parts together."""
