"""Stores what an admin sets for the network of the whole installation."""
