"""Decides what each sandbox may reach and which credentials it may use, and tells the gateway.

A sandbox's network policy and the credentials of its scopes (installation, team and sandbox) add up to one grant.

- `validation` checks policies and credentials as users write them.
- `credentials` stores credentials, encrypted with the `keyring`, and decides who may change those of each scope.
- `grants` works out a sandbox's grant, and has the rules by which a nearer scope narrows a wider one.
- `service` sends grants to the gateway, which enforces them. A sandbox without a grant reaches nothing.
- `audit` collects the gateway's records of what it has allowed and denied.

The scopes themselves are `hullbox.domain.egress.Scope`, and `hullbox.store.credentials` selects the credentials that
apply to a sandbox.
"""
