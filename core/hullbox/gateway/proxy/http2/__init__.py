"""Serves HTTP/2 from a guest to a server that speaks it too. Each stream is checked, and fails alone.

- `session` reads both connections, and starts an exchange for each stream that the guest opens.
- `exchange` forwards one stream's request and response.
- `peer` is one of the two connections, with its flow control. It sorts what arrives into each stream's `inbox`.
- `fields` validates and converts header blocks.
"""
