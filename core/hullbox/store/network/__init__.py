"""Stores what egress depends on and leaves behind: services, credentials, signing keys and the audit log."""
