"""What the Python cases share."""
