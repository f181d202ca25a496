"""Encrypts the values of credentials, with keys that are kept in a file of their own.

An encrypted value is a format byte, the key's id (8 bytes), a nonce (12 bytes) and AES-256-GCM's output. Its purpose
is authenticated with it, so it cannot be decrypted as the value of any other record.
"""

import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel, Field

from hullbox.domain.errors import HostError, UnavailableError
from hullbox.host import files

_FORMAT_VERSION = 1
_ID_BYTES = 8
_NONCE_BYTES = 12
_KEY_BYTES = 32


class _KeyringFile(BaseModel):
    format_version: int = Field(default=_FORMAT_VERSION, le=_FORMAT_VERSION)
    keys: dict[str, str] = {}
    """These are the keys in hexadecimal, by their ids. New values are encrypted with the last one."""


class Keyring:
    """Encrypts and decrypts values.

    Replicas share its file, so hold the credentials' lock to encrypt a value or to change the keys.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._load()

    def _reload(self) -> None:
        if self._path.is_file():
            self._load()

    def _load(self) -> None:
        path = self._path
        try:
            stored = _KeyringFile.model_validate_json(path.read_bytes()) if path.exists() else _KeyringFile()
            keys = {bytes.fromhex(key_id): bytes.fromhex(key) for key_id, key in stored.keys.items()}
            if any((len(key_id), len(key)) != (_ID_BYTES, _KEY_BYTES) for key_id, key in keys.items()):
                raise ValueError
            self._keys = keys
        except OSError as error:
            raise HostError(f"Cannot read the credential keys in {path}: {error.strerror}") from None
        except ValueError:
            raise HostError(f"{path} is damaged or from a newer Hullbox. Restore it from a backup.") from None

    def encrypt(self, value: str, purpose: str) -> bytes:
        self._reload()
        if not self._keys:
            self.add_key()
        key_id = next(reversed(self._keys))
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext = AESGCM(self._keys[key_id]).encrypt(nonce, value.encode(), purpose.encode())
        return bytes([_FORMAT_VERSION]) + key_id + nonce + ciphertext

    def decrypt(self, encrypted: bytes, purpose: str) -> str | None:
        """Return the value, or None if its key is not here or it has been tampered with."""
        if encrypted[:1] != bytes([_FORMAT_VERSION]):
            return None
        key_id = encrypted[1 : 1 + _ID_BYTES]
        rest = encrypted[1 + _ID_BYTES :]
        if key_id not in self._keys:
            self._reload()
        try:
            return (
                AESGCM(self._keys[key_id]).decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], purpose.encode()).decode()
            )
        except (KeyError, InvalidTag, ValueError):
            return None

    def add_key(self) -> None:
        self._reload()
        self._store(self._keys | {os.urandom(_ID_BYTES): AESGCM.generate_key(8 * _KEY_BYTES)})

    def drop_old_keys(self) -> None:
        self._store(dict(list(self._keys.items())[-1:]))

    def _store(self, keys: dict[bytes, bytes]) -> None:
        stored = _KeyringFile(
            format_version=_FORMAT_VERSION, keys={key_id.hex(): key.hex() for key_id, key in keys.items()}
        )
        try:
            files.write_atomically(self._path, stored.model_dump_json(), mode=0o600)
        except OSError as error:
            raise UnavailableError(f"The server cannot write its credential keys: {error.strerror}") from None
        self._keys = keys
