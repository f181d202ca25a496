"""A client's `mcp` option becomes the commands and variables of its servers."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.config.settings import load_settings
from hullbox.images.recipes.mcp_gateway import load_catalog
from hullbox.mcp_gateway import config
from hullbox.mcp_gateway.config import ConfigError, Source

CATALOG = load_catalog(load_settings())


def server_of(key, options):
    plan = config.plan({key: options}, CATALOG)
    assert plan.warnings == []
    return plan.servers[0]


@pytest.mark.parametrize(
    ("key", "options", "env"),
    [
        ("exa", {"apiKey": "k"}, {"EXA_API_KEY": "k"}),
        ("exa", {"apiKey": None}, {}),
        ("exa", None, {}),
        ("perplexityAsk", {"perplexityApiKey": "k"}, {"PERPLEXITY_API_KEY": "k"}),
        ("firecrawl", {"retryMax": 0, "url": ""}, {"FIRECRAWL_RETRY_MAX_ATTEMPTS": "0"}),
        ("notion", {}, {}),
    ],
)
def test_options_become_variables(key, options, env):
    assert server_of(key, options).env == env


def test_a_list_becomes_arguments_and_an_empty_one_gives_the_default():
    assert server_of("filesystem", {"paths": ["/a b", "/c"]}).command[1:] == ["/a b", "/c"]
    assert server_of("filesystem", {"paths": []}).command[1:] == ["/home/user"]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(['"', "\\", "${paths}", "\\1", "\n", "ü", " ", "$(x)"]), min_size=1).map("".join))
def test_a_value_stays_text(text):
    headers = json.loads(server_of("notion", {"internalIntegrationToken": text}).env["OPENAPI_MCP_HEADERS"])
    assert headers == {"Authorization": f"Bearer {text}", "Notion-Version": "2022-06-28"}
    assert server_of("filesystem", {"paths": [f"/{text}"]}).command[1:] == [f"/{text}"]


@pytest.mark.parametrize(("run", "install"), [("runCmd", "installCmd"), ("run_cmd", "install_cmd")])
def test_a_custom_server_takes_either_spelling(run, install):
    server = server_of("github/acme/my.tools", {run: "node .", install: "npm ci", "envs": {"PORT": 1}})
    assert server.source == Source(repository="acme/my.tools", install_command="npm ci")
    assert (server.name, server.command, server.env) == ("my.tools", ["/bin/bash", "-c", "node ."], {"PORT": "1"})


def test_what_is_unknown_gives_a_warning_without_its_value():
    plan = config.plan({"Time": {}, "slack": {"token": "secret"}, "exa": {"api_key": "secret"}}, CATALOG)
    assert [server.key for server in plan.servers] == ["exa"]
    assert plan.warnings == [
        "The MCP server 'Time' is not in the catalogue. Did you mean 'time'? It was not started.",
        "The MCP server 'slack' is not in the catalogue. `mcp-gateway list` prints its keys. It was not started.",
        "The MCP server 'exa' has no option 'api_key', so that was ignored.",
    ]


@pytest.mark.parametrize(
    ("chosen", "field"),
    [
        (["time"], "mcp"),
        ({str(number): {} for number in range(101)}, "mcp"),
        ({"exa": {"apiKey": "k" * 70_000}}, "mcp"),
        ({"time": True}, "mcp.time"),
        ({"filesystem": {"paths": ["/srv", "~/project"]}}, "mcp.filesystem.paths"),
        ({"arxiv": {"storagePath": "papers"}}, "mcp.arxiv.storagePath"),
        ({"exa": {"apiKey": {"a": 1}}}, "mcp.exa.apiKey"),
        ({"exa": {"apiKey": "a\0"}}, "mcp.exa.apiKey"),
        ({"github/acme": {"runCmd": "x"}}, "mcp.github/acme"),
        ({"github/acme/..": {"runCmd": "x"}}, "mcp.github/acme/.."),
        ({"github/../x": {"runCmd": "x"}}, "mcp.github/../x"),
        ({"github/a/b": {}}, "mcp.github/a/b.runCmd"),
        ({"github/a/b": {"runCmd": "x", "installCmd": ["y"]}}, "mcp.github/a/b.installCmd"),
        ({"github/a/b": {"runCmd": "x", "envs": {"A=B": "c"}}}, "mcp.github/a/b.envs.A=B"),
    ],
)
def test_an_error_names_the_field(chosen, field):
    with pytest.raises(ConfigError) as caught:
        config.plan(chosen, CATALOG)
    assert str(caught.value).partition(": ")[0] == field
