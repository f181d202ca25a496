"""Defines the tables of the secrets that egress uses, and of the audit log."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import SERIAL_ID, UtcTime


class CredentialRow(SQLModel, table=True):
    """Holds one `Credential`, of any scope."""

    __tablename__ = "credentials"
    __table_args__ = (Index("ix_credentials_name", "owner", "name", unique=True),)

    id: str = Field(primary_key=True)
    scope: str
    owner: str
    """This is the id of the sandbox or the team in whose scope the credential is, or empty for the installation."""
    team_id: str | None = Field(foreign_key="teams.id", index=True)
    name: str
    version: int
    sealed: bytes | None
    """This is `Credential.encrypted_value`. The key that decrypts it is not in the database."""
    terms: dict[str, Any] = Field(sa_type=JSON)
    labels: dict[str, str] = Field(sa_type=JSON)
    """This is `Credential.metadata`. SQLAlchemy reserves that name."""
    created_at: datetime = Field(sa_type=UtcTime)
    updated_at: datetime = Field(sa_type=UtcTime)
    alias: str | None = None


class ProxyPasswordRow(SQLModel, table=True):
    """Holds the encrypted password of an `EgressProxy`."""

    __tablename__ = "proxy_passwords"

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id", ondelete="CASCADE")
    encrypted: bytes
    created_at: datetime = Field(sa_type=UtcTime)


class SigningKeyRow(SQLModel, table=True):
    """Holds one `SigningKey`."""

    __tablename__ = "signing_keys"

    id: str = Field(primary_key=True)
    state: str
    since: datetime = Field(sa_type=UtcTime)
    public_jwk: dict[str, str] = Field(sa_type=JSON)
    encrypted_private_key: bytes | None


class AuditRow(SQLModel, table=True):
    """Holds one `AuditRecord`. It has no foreign keys, so it outlives the sandbox that it is about."""

    __tablename__ = "audit"
    __table_args__ = (
        Index("ix_audit_team", "team_id", "id"),
        Index("ix_audit_sandbox", "sandbox_id", "id"),
        # Readers follow the log by id, so no id may be used twice.
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=SERIAL_ID)
    uid: str = Field(unique=True)
    at: datetime = Field(sa_type=UtcTime, index=True)
    team_id: str | None
    sandbox_id: str | None
    kind: str
    action: str
    host: str | None
    count: int
    needs: str | None
    """This is the allowlist entry that would let the traffic through."""
    details: dict[str, Any] = Field(sa_type=JSON)
