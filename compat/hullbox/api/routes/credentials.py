"""Serves the credentials that the gateway adds to sandboxes' requests. No reply ever holds a credential's value."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Path
from pydantic import Field

from hullbox.api.base_models import Reply, RequestBody, Time
from hullbox.api.dependencies import CallerDep, EngineDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.errors import InvalidError
from hullbox.domain.network import credential as domain
from hullbox.domain.network.credential import VALUE_MARK, Binding, CredentialTerms, HeaderFormat, RateLimit, Scope
from hullbox.engine.credentials.service import CredentialRequest

router = APIRouter(tags=["Credentials"], route_class=ApiRoute)

IdOrName = Annotated[str, Path(alias="credential")]
FormatKind = Literal["bearer", "basic", "custom"]
_FORMAT_FIELDS = {"format", "username", "header", "template"}
_NO_BINDING = Binding(hosts=())


class CredentialFields(RequestBody):
    """Holds the parts of a credential that can be changed."""

    value: str | None = None
    hosts: list[str] = Field(default_factory=list)
    methods: list[str] = Field(default_factory=list)
    paths: list[str] = Field(default_factory=list)
    websocket: bool = False
    format: FormatKind | None = None
    username: str | None = None
    header: str | None = None
    template: str | None = None
    rate_limit: RateLimit | None = None
    metadata: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def from_domain(cls, credential: domain.Credential) -> "CredentialFields":
        binding = credential.terms.binding or _NO_BINDING
        header_format = credential.terms.format
        return cls(
            hosts=list(binding.hosts),
            methods=list(binding.methods),
            paths=list(binding.paths),
            websocket=binding.websocket,
            format=header_format.kind if header_format else None,
            username=header_format.username if header_format and header_format.kind == "basic" else None,
            header=header_format.header if header_format and header_format.kind == "custom" else None,
            template=header_format.template if header_format and header_format.kind == "custom" else None,
            rate_limit=credential.terms.rate_limit,
            metadata=credential.metadata,
        )

    def to_terms(self) -> CredentialTerms:
        binding = Binding(tuple(self.hosts), tuple(self.methods), tuple(self.paths), self.websocket)
        return CredentialTerms(None if binding == _NO_BINDING else binding, self._header_format(), self.rate_limit)

    def apply_to(self, stored: domain.Credential) -> domain.Credential:
        """Change the fields that the client has sent. The four fields of the header's format change together."""
        changed_fields = set(self.model_fields_set)
        if changed_fields & _FORMAT_FIELDS:
            changed_fields |= _FORMAT_FIELDS
        changes = {name: getattr(self, name) for name in changed_fields}
        merged = CredentialFields.from_domain(stored).model_copy(update=changes)
        return replace(stored, terms=merged.to_terms(), metadata=merged.metadata)

    def _header_format(self) -> HeaderFormat | None:
        """Return the format that is named, or else the one that the other fields imply."""
        has_custom_fields = self.header is not None or self.template is not None
        has_username = self.username is not None
        kind = self.format
        if kind is None and has_custom_fields:
            kind = "custom"
        elif kind is None and has_username:
            kind = "basic"
        if (has_custom_fields and kind != "custom") or (has_username and kind != "basic"):
            raise InvalidError("username is only for the format basic, and header and template only for custom")
        if kind is None:
            return None
        return HeaderFormat(kind, self.header or "Authorization", self.username or "", self.template or VALUE_MARK)


class NewCredential(CredentialFields):
    """Describes a credential to store."""

    name: str
    scope: Scope | None = None
    sandbox_id: str | None = None


class Credential(Reply):
    """Describes a stored credential, without its value."""

    id: str
    name: str
    scope: Scope
    sandbox_id: str | None
    version: int
    hosts: list[str]
    methods: list[str]
    paths: list[str]
    websocket: bool
    format: FormatKind | None
    username: str | None
    header: str | None
    template: str | None
    rate_limit: RateLimit | None
    metadata: dict[str, str]
    created_at: Time
    updated_at: Time

    @classmethod
    def from_domain(cls, credential: domain.Credential) -> "Credential":
        return cls.model_validate(vars(credential) | dict(CredentialFields.from_domain(credential)))


class Credentials(Reply):
    """Lists credentials."""

    credentials: list[Credential]


class Resealed(Reply):
    """Says how many credentials were encrypted under the new key."""

    resealed: int


class KeyRotation(RequestBody):
    """Says how to rotate the key that signs identity tokens."""

    revoke: bool = False
    """This also withdraws all earlier keys, so that their tokens stop being valid."""


class SigningKey(Reply):
    """Names the key that signs identity tokens."""

    key_id: str


@router.get("/v1/credentials")
async def list_credentials(engine: EngineDep, caller: CallerDep) -> Credentials:
    """List the credentials of the installation, the team and its sandboxes."""
    credentials = await engine.credentials.visible_to(caller.team_id)
    return Credentials(credentials=[Credential.from_domain(credential) for credential in credentials])


@router.post("/v1/credentials", status_code=201)
async def create_credential(body: NewCredential, engine: EngineDep, caller: CallerDep) -> Credential:
    """Store a credential. The scope `installation` needs an admin key."""
    default_scope = Scope.TEAM if body.sandbox_id is None else Scope.SANDBOX
    credential_request = CredentialRequest(
        name=body.name,
        value=body.value,
        scope=body.scope or default_scope,
        sandbox_id=body.sandbox_id and await engine.sandboxes.resolve(caller.team_id, body.sandbox_id),
        terms=body.to_terms(),
        metadata=body.metadata,
    )
    return Credential.from_domain(await engine.credentials.create(caller, credential_request))


@router.post("/v1/credentials/rotate-key")
async def rotate_key(engine: EngineDep) -> Resealed:
    """Encrypt every credential under a new key."""
    return Resealed(resealed=await engine.credentials.rotate_key())


@router.post("/v1/identity/rotate-key")
async def rotate_signing_key(body: KeyRotation, engine: EngineDep) -> SigningKey:
    """Sign identity tokens with a new key. Sandboxes' requests carry its tokens when this answers."""
    return SigningKey(key_id=await engine.rotate_signing_key(revoke=body.revoke))


@router.get("/v1/credentials/{credential}")
async def get_credential(id_or_name: IdOrName, engine: EngineDep, caller: CallerDep) -> Credential:
    """Show a credential. One with the scope `team` may be given by its name."""
    return Credential.from_domain(await engine.credentials.get(caller.team_id, id_or_name))


@router.patch("/v1/credentials/{credential}")
async def change_credential(
    id_or_name: IdOrName, body: CredentialFields, engine: EngineDep, caller: CallerDep
) -> Credential:
    """Change a credential. A value makes a new version."""
    return Credential.from_domain(await engine.credentials.update(caller, id_or_name, body.value, body.apply_to))


@router.delete("/v1/credentials/{credential}", status_code=204)
async def revoke_credential(id_or_name: IdOrName, engine: EngineDep, caller: CallerDep) -> None:
    """Delete a credential, and close the connections that have used it."""
    await engine.credentials.revoke(caller, id_or_name)
