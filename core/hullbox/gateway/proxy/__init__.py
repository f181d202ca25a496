"""Serves a guest's TCP connections, and moves their bytes to and from servers. `policy` makes every decision.

`tcp` takes each connection. It peeks at the first bytes to learn which host the guest wants (`first_message`,
`client_hello`), asks for a verdict, and then does one of two things:

- It relays the bytes untouched (`sockets`).
- It inspects the connection. For that it terminates any TLS with a certificate from `leaf_certificates`, and lets
  `http1` or `http2` serve each request. They see the connection through the interface in `connection`.

A denied HTTP or TLS connection is served too, but only to tell the guest why. `redaction` masks any credential that
a server echoes. `connection_audit` sees to it that every connection is recorded.

`upstream` dials the servers. For a sandbox that has an egress proxy, it dials only that, and `socks` has the proxy make
the connection. `tls_tunnel` adds TLS on the way to the proxy.
"""
