"""Holds the commands that carry a connection from this machine into a sandbox, through the server's one port."""
