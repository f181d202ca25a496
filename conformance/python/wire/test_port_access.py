import pytest

from support.target import SERVER_ENV, START_SERVER, labelled
from support.websocket import TEXT, websocket
from support.wire import Box, api, body, refusal, web

TOKEN = "E2B-Traffic-Access-Token"


@pytest.fixture(scope="module")
def private():
    with Box.create(network={"allowPublicTraffic": False, "maskRequestHost": "localhost:${PORT}"}) as box:
        box.sh(START_SERVER, envs=SERVER_ENV)
        yield box


def admitted(box):
    return {TOKEN: box.created["trafficAccessToken"]}


def test_only_the_traffic_token_opens_a_port(private):
    for route in (private.routing(8000), {"Host": private.host(8000)}):
        for headers in ({}, {TOKEN: "wrong"}, {TOKEN: private.token}, {"X-Access-Token": private.token}):
            assert web.get("/", headers=route | headers).status_code == 403
        assert body(web.get("/", headers=route | admitted(private)))["port"] == 8000


def test_a_stranger_cannot_tell_which_ports_are_open(private):
    assert web.get("/", headers=private.routing(8999)).status_code == 403


def test_a_websocket_needs_the_token_too(private):
    with websocket(private.routing(8000)) as peer:
        assert peer.status == 403
    with websocket(private.routing(8000) | admitted(private)) as peer:
        assert peer.exchange(TEXT, b"in") == (TEXT, b"in")


def test_the_traffic_token_does_not_open_envd(private):
    headers = private.routing(49983) | admitted(private) | {"X-Access-Token": private.created["trafficAccessToken"]}
    assert web.get("/envs", headers=headers).status_code == 401


def test_the_mask_replaces_the_host_and_forwards_the_original(private):
    seen = body(web.get("/", headers={"Host": private.host(8000)} | admitted(private)))["headers"]
    assert (seen["host"], seen["x-forwarded-host"]) == ("localhost:8000", private.host(8000))


@pytest.mark.parametrize(
    "fields",
    [{"secure": False, "network": {"allowPublicTraffic": False}}, {"network": {"maskRequestHost": "bücher.test"}}],
    ids=["private but unsecured", "mask not ASCII"],
)
def test_bad_settings_are_refused(fields):
    assert refusal(api.post("/sandboxes", json={"templateID": "base", "metadata": labelled()} | fields)) == 400
