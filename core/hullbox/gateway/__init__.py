"""The way out of every sandbox: DNS, policy, TLS and credentials, in one process without privileges.

A sandbox's namespace redirects all its TCP and DNS to three listeners, which the worker makes and hands over.
A `Link` serves them under the sandbox's `Grant`, and a `Flow` is one connection. What is allowed is decided by
`policy`, `screening` and `scrubbing`, which are free of I/O. `http1`, `http2` and `relay` move the bytes.
"""
