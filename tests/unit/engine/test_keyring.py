import json

import pytest

from hullbox.domain.errors import HostError, UnavailableError
from hullbox.engine.egress.keyring import Keyring


@pytest.fixture
def path(tmp_path):
    return tmp_path / "keys"


def test_a_value_opens_after_a_restart_and_only_for_its_purpose(path):
    sealed = Keyring(path).seal("cänary", "id 1")
    assert b"nary" not in sealed + path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    assert Keyring(path).seal("cänary", "id 1") != sealed
    assert [Keyring(path).open(sealed, purpose) for purpose in ("id 1", "id 2")] == ["cänary", None]


def test_a_value_that_is_changed_or_cut_anywhere_does_not_open(path):
    sealed = (keyring := Keyring(path)).seal("canary", "id")
    for index, byte in enumerate(sealed):
        assert keyring.open(sealed[:index] + bytes([byte ^ 3]) + sealed[index + 1 :], "id") is None
        assert keyring.open(sealed[:index], "id") is None


def test_old_values_open_until_their_key_is_dropped(path):
    old = (keyring := Keyring(path)).seal("old", "id")
    keyring.add_key()
    new = Keyring(path).seal("new", "id")
    assert [Keyring(path).open(sealed, "id") for sealed in (old, new)] == ["old", "new"]
    keyring.drop_old_keys()
    assert [Keyring(path).open(sealed, "id") for sealed in (old, new)] == [None, "new"]


def test_without_the_file_nothing_opens(path):
    sealed = Keyring(path).seal("canary", "id")
    path.unlink()
    assert Keyring(path).open(sealed, "id") is None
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


def test_a_key_that_could_not_be_stored_seals_nothing(path):
    keyring = Keyring(path)
    path.mkdir()
    with pytest.raises(UnavailableError, match=r"^The server cannot write its credential keys: Is a directory$"):
        keyring.seal("canary", "id")
    path.rmdir()
    sealed = keyring.seal("canary", "id")
    assert Keyring(path).open(sealed, "id") == "canary"
