"""Decides what each sandbox may reach and which credentials it may use, and tells the gateway.

A sandbox's network policy and the credentials of its scopes (installation, team and sandbox) add up to one grant.

- `validation` checks policies and credentials as users write them.
- `grants` works out a sandbox's grant, and has the rules by which a narrower scope narrows a wider one.
- `proxies` checks a sandbox's egress proxy, and keeps its password.
- `host_services` keeps the named services that an admin defines and grants to teams.
- `service` sends grants to the gateway, which enforces them. A sandbox without a grant reaches nothing.
- `audit` collects the gateway's records of what it has allowed and denied.

`hullbox.engine.credentials` keeps the credentials themselves, and says how to add a scope.
`hullbox.engine.identity` signs the identity tokens, which a grant holds as it does credentials.
"""
