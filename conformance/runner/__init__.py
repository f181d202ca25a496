"""Installs the clients, runs their cases and reports. It uses only the standard library."""
