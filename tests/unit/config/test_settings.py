"""Settings are read from flags, variables and a file, and a wrong one is refused with its cause."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.config.address import Address
from hullbox.config.settings import Settings, load_settings
from hullbox.domain.errors import HostError
from tests.harness.example import ROOT


@pytest.fixture
def config(tmp_path):
    return tmp_path / "hullbox.toml"


def test_a_flag_beats_a_variable_which_beats_the_file(config, monkeypatch):
    config.write_text("max_sandboxes = 1\nboot_timeout_seconds = 1\nmin_free_disk_mib = 1")
    monkeypatch.setenv("HULLBOX_CONFIG", str(config))
    monkeypatch.setenv("HULLBOX_MAX_SANDBOXES", "2")
    monkeypatch.setenv("HULLBOX_BOOT_TIMEOUT_SECONDS", "2")
    settings = load_settings(max_sandboxes=3, min_free_disk_mib=None)
    assert (settings.max_sandboxes, settings.boot_timeout_seconds, settings.min_free_disk_mib) == (3, 2, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_saved_on_windows_read_the_same(config, encoding, newline):
    config.write_bytes(f'# é{newline}listen = "[::1]:80"{newline}'.encode(encoding))
    assert load_settings(config).address == Address("::1", 80)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"max_sandbox = 3", "'max_sandbox' in .* is not a setting. Did you mean max_sandboxes?"),
        (b"HULLBOX_LISTEN = 3", "Did you mean listen?"),
        (b"max_sandboxes = 0", r"max_sandboxes \(HULLBOX_MAX_SANDBOXES\) is wrong: .* greater than or equal to 1"),
        (b'listen = "4855"', "'4855' is not HOST:PORT"),
        (b'debian_mirror = "mirror.test"', "is not an http:// or https:// URL"),
        (b"listen = ", "is not valid TOML"),
        (b"# \xe9", "is not UTF-8"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(config, content, message):
    config.write_bytes(content)
    with pytest.raises(HostError, match=message):
        load_settings(config)


def test_a_named_file_must_exist(config):
    with pytest.raises(HostError, match=r"Cannot read the settings file .*: No such file"):
        load_settings(config)


def test_a_mistyped_variable_is_named(monkeypatch):
    monkeypatch.setenv("HULLBOX_DATADIR", "/srv")
    with pytest.raises(HostError, match=r"'HULLBOX_DATADIR' .* Did you mean HULLBOX_DATA_DIR"):
        load_settings()


def test_the_docs_list_exactly_the_settings():
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(Settings.model_fields)


@given(st.ip_addresses(), st.integers(0, 65535))
def test_addresses_round_trip(host, port):
    address = Address(str(host), port)
    assert Address.parse(str(address)) == address
    assert address.is_loopback == host.is_loopback
