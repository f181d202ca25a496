"""The credential store. No reply holds a value."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from hullbox.api.operations import Access, Body, Call, Operations, Reply, Time
from hullbox.domain import credential as domain
from hullbox.domain.credential import VALUE_MARK, CredentialTerms, HeaderFormat
from hullbox.domain.egress import Binding, RateLimit, Scope
from hullbox.domain.errors import InvalidError
from hullbox.engine.egress.credentials import CredentialRequest

api = Operations("Credentials")


class CredentialFields(Body):
    value: str | None = None
    hosts: list[str] = Field(default_factory=list)
    methods: list[str] = Field(default_factory=list)
    paths: list[str] = Field(default_factory=list)
    websocket: bool = False
    format: Literal["bearer", "basic", "custom"] | None = None
    username: str | None = None
    header: str | None = None
    template: str | None = None
    rate_limit: RateLimit | None = None
    metadata: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, credential: domain.Credential) -> "CredentialFields":
        binding, form = credential.terms.binding or Binding(()), credential.terms.format
        return cls(
            hosts=list(binding.hosts),
            methods=list(binding.methods),
            paths=list(binding.paths),
            websocket=binding.websocket,
            format=form.kind if form else None,
            username=form.username if form and form.kind == "basic" else None,
            header=form.header if form and form.kind == "custom" else None,
            template=form.template if form and form.kind == "custom" else None,
            rate_limit=credential.terms.rate_limit,
            metadata=credential.metadata,
        )

    def terms(self) -> CredentialTerms:
        binding = Binding(tuple(self.hosts), tuple(self.methods), tuple(self.paths), self.websocket)
        return CredentialTerms(None if binding == Binding(()) else binding, self._format(), self.rate_limit)

    def amend(self, stored: domain.Credential) -> domain.Credential:
        """Only what was sent changes. The four fields of the format change together."""
        sent = self.model_fields_set | (_FORMAT_FIELDS if self.model_fields_set & _FORMAT_FIELDS else set())
        merged = CredentialFields.of(stored).model_copy(update={name: getattr(self, name) for name in sent})
        return replace(stored, terms=merged.terms(), metadata=merged.metadata)

    def _format(self) -> HeaderFormat | None:
        is_custom, is_basic = self.header is not None or self.template is not None, self.username is not None
        kind = self.format or ("custom" if is_custom else "basic" if is_basic else None)
        if (is_custom and kind != "custom") or (is_basic and kind != "basic"):
            raise InvalidError("username is only for the format basic, and header and template only for custom")
        if kind is None:
            return None
        return HeaderFormat(kind, self.header or "Authorization", self.username or "", self.template or VALUE_MARK)


_FORMAT_FIELDS = {"format", "username", "header", "template"}


class NewCredential(CredentialFields):
    name: str
    scope: Scope | None = None
    sandbox_id: str | None = None


class Credential(Reply):
    id: str
    name: str
    scope: Scope
    sandbox_id: str | None
    version: int
    hosts: list[str]
    methods: list[str]
    paths: list[str]
    websocket: bool
    format: Literal["bearer", "basic", "custom"] | None
    username: str | None
    header: str | None
    template: str | None
    rate_limit: RateLimit | None
    metadata: dict[str, str]
    created_at: Time
    updated_at: Time

    @classmethod
    def of(cls, credential: domain.Credential) -> "Credential":
        return cls.model_validate(vars(credential) | dict(CredentialFields.of(credential)))


class Credentials(Reply):
    credentials: list[Credential]


class Resealed(Reply):
    resealed: int


@api("GET /v1/credentials")
async def list_credentials(call: Call) -> Credentials:
    """List the credentials of the installation, the team and its sandboxes."""
    return Credentials(credentials=list(map(Credential.of, await call.engine.credentials.visible_to(call.team_id))))


@api("POST /v1/credentials", 201)
async def create_credential(call: Call, body: NewCredential) -> Credential:
    """Store a credential. The scope `installation` needs an admin key."""
    scope = body.scope or (Scope.TEAM if body.sandbox_id is None else Scope.SANDBOX)
    asked = CredentialRequest(body.name, body.value, scope, body.sandbox_id, body.terms(), body.metadata)
    return Credential.of(await call.engine.credentials.create(call.caller, asked))


@api("POST /v1/credentials/rotate-key", access=Access.ADMIN)
async def rotate_key(call: Call) -> Resealed:
    """Encrypt every credential under a new key."""
    return Resealed(resealed=await call.engine.credentials.rotate_key())


@api("GET /v1/credentials/{credential}")
async def get_credential(call: Call) -> Credential:
    """Show a credential. A team's may be named by its name."""
    return Credential.of(await call.engine.credentials.get(call.team_id, call.path("credential")))


@api("PATCH /v1/credentials/{credential}")
async def change_credential(call: Call, body: CredentialFields) -> Credential:
    """Change a credential. A value makes a new version."""
    return Credential.of(
        await call.engine.credentials.update(call.caller, call.path("credential"), body.value, body.amend)
    )


@api("DELETE /v1/credentials/{credential}", 204)
async def revoke_credential(call: Call) -> None:
    """Delete a credential, and close the connections that have used it."""
    await call.engine.credentials.revoke(call.caller, call.path("credential"))
