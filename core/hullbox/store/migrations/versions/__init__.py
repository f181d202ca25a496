"""Holds one migration script for each revision of the schema."""
