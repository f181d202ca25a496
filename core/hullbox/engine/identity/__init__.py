"""Gives sandboxes identity tokens, with which a remote service can tell which sandbox is calling it.

A token is a short-lived JWT. A sandbox's network policy names its tokens and their audiences, and a header rule refers
to one as it would to a credential. The engine signs the token and puts it in the sandbox's grant, so the gateway adds
it to requests and masks its echoes. No token enters a guest, and no signing key leaves the engine.

The remote service verifies a token with the public keys that the front end publishes through OpenID Connect discovery.

- `tokens` makes keys and signs tokens.
- `service` keeps the signing keys in the database, where all replicas share them, and rotates them.

`hullbox.engine.egress.service` sends the grants again before their tokens expire.
"""
