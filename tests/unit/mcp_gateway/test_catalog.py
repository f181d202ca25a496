"""The operator's catalogue joins the built-in one on the template's disk."""

import json
import re

import pytest

from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError
from hullbox.images.recipes.mcp_gateway import load_catalog, recipe
from hullbox.mcp_gateway import catalog, config
from tests.harness.example import ROOT

MANUAL = (ROOT / "docs/mcp.md").read_text()
EXAMPLE = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def recipe_with(tmp_path):
    def make(text, encoding="utf-8"):
        (tmp_path / "catalog.toml").write_bytes(text.encode(encoding))
        return recipe(load_settings(mcp_catalog_path=tmp_path / "catalog.toml"))

    return make


def test_the_guest_gets_the_operators_entries_beside_the_built_in_ones(recipe_with):
    made = recipe_with(EXAMPLE + '[servers.time]\ncommand = ["own-clock"]')
    in_guest = catalog.parse(json.loads(made.files["catalog.json"]))
    wiki, time, exa = config.plan({"wiki": {"apiKey": "k"}, "time": {}, "exa": {}}, in_guest).servers
    assert (wiki.command, wiki.env) == (["wiki-mcp", "--space=main"], {"WIKI_TOKEN": "k"})
    assert (wiki.source.npm, time.command, exa.command) == (
        ("@acme/wiki-mcp@2.1.0",),
        ["own-clock"],
        ["exa-mcp-server"],
    )


def test_the_disk_is_built_again_only_when_an_entry_changes(recipe_with):
    key = recipe_with(EXAMPLE).key("base")
    for encoding in ("utf-8-sig", "utf-16"):
        assert recipe_with(f"# Ours\n\n{EXAMPLE}".replace("\n", "\r\n"), encoding).key("base") == key
    assert recipe_with(EXAMPLE.replace("2.1.0", "2.2.0")).key("base") != key


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[servers.a", "is not valid TOML"),
        ("format_version = 2", "format_version must be 1"),
        ('[wiki]\ncommand = ["a"]', "such as [servers.wiki]"),
        ('[servers."a/b"]\ncommand = ["a"]', "servers.a/b: a key has"),
        ("[servers.a]", "servers.a.command must begin with the name of a program"),
        ('[servers.a]\ncommand = "a b"', "servers.a.command must be a list of strings"),
        ('[servers.a]\ncommand = ["a"]\npip = ["a"]', "servers.a.pip is not a field of a server"),
        ('[servers.a]\ncommand = ["a"]\nenv = { PORT = 1 }', "servers.a.env.PORT must be"),
        ('[servers.a]\ncommand = ["a"]\nenv = { PATH = "/x:${PATH}" }', "in '/x:${PATH}', ${...} must name a client's"),
        ('[servers.a]\ncommand = ["a", "${api-key}"]', "in '${api-key}', ${...} must name a client's"),
        ('[servers.a]\ncommand = ["a"]\ndefaults = { day = 2026-01-01 }', "servers.a.defaults.day must be"),
    ],
)
def test_an_error_names_the_file_and_the_field(recipe_with, text, cause):
    with pytest.raises(HostError, match=rf"The MCP catalogue \S+catalog.toml .*{re.escape(cause)}"):
        recipe_with(text)


def test_the_manual_lists_every_built_in_key():
    section = MANUAL.partition("## The catalogue")[2].partition("## Custom")[0]
    first_cells = "".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(load_catalog(load_settings()))


def test_the_locks_have_hashes_no_addresses_and_the_library_that_the_tests_have():
    made = recipe(load_settings())
    pypi, npm = made.pypi_lock.read_text(), made.npm_lock.read_text()
    assert "://" not in pypi + npm
    assert [path for path, package in json.loads(npm)["packages"].items() if "integrity" not in package] == [""]
    assert re.search(r"^mcp==\S+ ", pypi, re.MULTILINE)[0] in (ROOT / "tests/requirements.lock").read_text()
