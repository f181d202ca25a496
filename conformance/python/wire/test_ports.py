import os

import pytest

from support.target import UNKNOWN_SANDBOX, unique, wait_for
from support.websocket import BINARY, CLOSE, TEXT, websocket
from support.wire import body, refusal, routing, web

pytestmark = pytest.mark.usefixtures("guest_server")


@pytest.fixture(params=["headers", "host"])
def route(request, box):
    """The headers that lead to a port. A Host header needs no DNS."""
    return box.routing if request.param == "headers" else lambda port: {"Host": box.host(port)}


def test_a_request_arrives_as_it_was_sent(route):
    target = "/a%2Fb/%C3%A9//c?x=1&x=%20&y"
    extra = {"Authorization": "Bearer mine", "X-Access-Token": "passed-on", "X-Custom": "kept"}
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        seen = body(web.request(method, target, content="payload", headers=route(8000) | extra))
        assert (seen["method"], seen["target"], seen["body"]) == (method, target, "payload")
        assert {name: seen["headers"][name.lower()] for name in extra} == extra


def test_the_servers_own_paths_belong_to_the_guest(route):
    for path in ("/health", "/files", "/sandboxes", "/process.Process/List"):
        assert body(web.get(path, headers=route(8000)))["target"] == path


def test_a_response_comes_back_as_it_was_sent(route):
    for status in (201, 302, 404, 500):
        response = web.get(f"/status/{status}", headers=route(8000))
        web.cookies.clear()
        assert (response.status_code, response.text, response.headers["Location"]) == (status, "mine", "/elsewhere")
        assert response.headers.get_list("Set-Cookie") == ["a=1", "b=2"]


@pytest.mark.parametrize("port", [8001, 8002], ids=["127.0.0.1", "::1"])
def test_a_loopback_listener_is_reachable(route, port):
    # A server may find such listeners by scanning, so they need not be reachable at once.
    wait_for(lambda: web.get("/", headers=route(port)).status_code != 502, "the port to open")
    assert body(web.get("/", headers=route(port)))["port"] == port


def test_a_closed_port_is_502(route):
    error = body(web.get("/", headers=route(8999)), 502)
    assert (error["code"], error["port"]) == (502, 8999)
    assert error["message"] == "The sandbox is running but port is not open"


def test_an_unknown_sandbox_is_502():
    error = body(web.get("/", headers=routing(UNKNOWN_SANDBOX, 8000)), 502)
    assert error == {"sandboxId": UNKNOWN_SANDBOX, "message": "The sandbox was not found", "code": 502}


def test_a_browser_gets_a_page_for_a_closed_port(box):
    browser = {"Host": box.host(8999), "Accept": "text/html", "User-Agent": "Mozilla/5.0 Firefox/140.0"}
    response = web.get("/", headers=browser)
    assert (response.status_code, response.headers["Content-Type"].partition(";")[0]) == (502, "text/html")


def test_a_port_that_is_no_port_is_refused(box):
    assert [refusal(web.get("/", headers=box.routing(port))) for port in ("http", "-1", "65536")] == [400] * 3


@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
def test_a_large_body_passes_both_ways(box, chunked):
    blocks = [os.urandom(2**20) for _ in range(8)]
    data = b"".join(blocks)
    response = web.post("/mirror", content=iter(blocks) if chunked else data, headers=box.routing(8000))
    assert (response.status_code, response.content == data) == (200, True)


def test_events_are_not_buffered(route):
    flag = unique()
    with web.stream("GET", f"/events/{flag}", headers=route(8000)) as response:
        lines = filter(None, response.iter_lines())
        assert (response.headers["Content-Type"], next(lines)) == ("text/event-stream", "data: first")
        web.get(f"/set/{flag}", headers=route(8000))
        assert list(lines) == ["data: second"]


def test_the_guest_learns_that_the_client_left(box):
    flag = unique()
    with web.stream("GET", f"/hold/{flag}", headers=box.routing(8000)) as response:
        assert next(response.iter_lines()) == "data: first"
    wait_for(lambda: body(web.get(f"/flag/{flag}", headers=box.routing(8000))), "the guest to see the disconnect")


def test_a_websocket_carries_messages_its_protocol_and_its_close(route):
    with websocket(route(8000) | {"Sec-WebSocket-Protocol": "old, new"}) as peer:
        assert (peer.status, peer.headers["Sec-WebSocket-Protocol"]) == (101, "new")
        for message in ((TEXT, "héllo".encode()), (BINARY, os.urandom(200_000)), (TEXT, b"")):
            assert peer.exchange(*message) == message
        opcode, payload = peer.exchange(CLOSE, (4001).to_bytes(2))
        assert (opcode, int.from_bytes(payload[:2])) == (CLOSE, 4001)


def test_a_websocket_to_a_closed_port_is_502(route):
    with websocket(route(8999)) as peer:
        assert peer.status == 502
