import json

import pytest

from hullbox.domain.errors import HostError, UnavailableError
from hullbox.engine.credentials.keyring import Keyring


@pytest.fixture
def path(tmp_path):
    return tmp_path / "keys"


def test_a_value_decrypts_after_a_restart_and_only_for_its_purpose(path):
    encrypted = Keyring(path).encrypt("cänary", "id 1")
    assert b"nary" not in encrypted + path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    assert Keyring(path).encrypt("cänary", "id 1") != encrypted
    assert [Keyring(path).decrypt(encrypted, purpose) for purpose in ("id 1", "id 2")] == ["cänary", None]


def test_a_value_that_is_changed_or_cut_anywhere_does_not_open(path):
    encrypted = (keyring := Keyring(path)).encrypt("canary", "id")
    for index, byte in enumerate(encrypted):
        assert keyring.decrypt(encrypted[:index] + bytes([byte ^ 3]) + encrypted[index + 1 :], "id") is None
        assert keyring.decrypt(encrypted[:index], "id") is None


def test_old_values_open_until_their_key_is_dropped(path):
    old = (keyring := Keyring(path)).encrypt("old", "id")
    keyring.add_key()
    new = Keyring(path).encrypt("new", "id")
    assert [Keyring(path).decrypt(encrypted, "id") for encrypted in (old, new)] == ["old", "new"]
    keyring.drop_old_keys()
    assert [Keyring(path).decrypt(encrypted, "id") for encrypted in (old, new)] == [None, "new"]


def test_without_the_file_nothing_opens(path):
    encrypted = Keyring(path).encrypt("canary", "id")
    path.unlink()
    assert Keyring(path).decrypt(encrypted, "id") is None
    assert not path.exists()


@pytest.mark.parametrize(
    "stored",
    [[], {"format_version": 2}, {"keys": {"zz": "00"}}, {"keys": {"00" * 8: "00" * 31}}, {"keys": {"00": "00" * 32}}],
)
def test_a_damaged_or_newer_file_is_refused(path, stored):
    path.write_text(json.dumps(stored))
    with pytest.raises(HostError) as caught:
        Keyring(path)
    assert str(caught.value) == f"{path} is damaged or from a newer Hullbox. Restore it from a backup."


def test_a_file_that_cannot_be_read_is_explained(path):
    path.mkdir()
    with pytest.raises(HostError) as caught:
        Keyring(path)
    assert str(caught.value) == f"Cannot read the credential keys in {path}: Is a directory"


def test_a_key_that_could_not_be_stored_encrypts_nothing(path):
    keyring = Keyring(path)
    path.mkdir()
    with pytest.raises(UnavailableError, match=r"^The server cannot write its credential keys: Is a directory$"):
        keyring.encrypt("canary", "id")
    path.rmdir()
    encrypted = keyring.encrypt("canary", "id")
    assert Keyring(path).decrypt(encrypted, "id") == "canary"
