"""Keeps credentials, which are secrets that the gateway adds to a sandbox's requests and that the sandbox cannot read.

A credential's scope says which sandboxes it applies to: all in the installation, those of one team, or a single one.

- `service` creates, changes and revokes credentials, and decides who may do that in each scope.
- `keyring` encrypts their values.

`hullbox.engine.egress` merges the credentials that apply to a sandbox into its grant, and sends that to the gateway.

To add a scope:

1. Add a member to `hullbox.domain.network.credential.Scope`, whose members go from the widest to the narrowest.
2. Run mypy. It reports each `match` that has to decide about the new scope: what owns a credential, what a request
   must name, who may change it, whether forks inherit it, and when it is deleted.
3. If the owner is a new kind of thing, give its id to `Credential`, `CredentialRequest` and `owner_in`. mypy then
   reports the callers that have to supply it, including those of `CredentialStore.applying_to`.
4. Offer the scope in `hullbox.api.routes.credentials` and `hullbox.cli.remote.credentials`.
5. Test it in tests/unit/engine/test_egress.py, and describe it in docs/network.md.
"""
