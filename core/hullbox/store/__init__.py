"""The database: what should exist. It takes and returns domain values, and its tables stay inside."""
