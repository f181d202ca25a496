"""The routes that E2B serves from inside a sandbox: processes and files."""
