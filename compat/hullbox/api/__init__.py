"""The native API, under /v1. docs/api.md describes it."""
