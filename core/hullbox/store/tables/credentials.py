"""Defines the tables of credentials, of proxies' passwords, and of the keys that sign identity tokens."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime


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
