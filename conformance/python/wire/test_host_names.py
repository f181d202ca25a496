import pytest

from support.target import URL
from support.websocket import TEXT, websocket
from support.wire import body, web

# A server that is reached by TLS need not take plain HTTP at all.
each_scheme = pytest.mark.parametrize("scheme", ["https"] if URL.startswith("https:") else ["http", "https"])


@each_scheme
@pytest.mark.usefixtures("guest_server")
def test_a_port_has_a_name(box, scheme):
    origin = f"{scheme}://{box.host(8000)}"
    assert body(web.post(f"{origin}/page?q", content="sent"))["body"] == "sent"
    with websocket({}, origin) as peer:
        assert peer.exchange(TEXT, b"named") == (TEXT, b"named")


@each_scheme
def test_envd_has_a_name_and_still_wants_its_token(box, scheme):
    url = f"{scheme}://{box.host(49983)}/files?path=/etc/passwd"
    assert web.get(url).status_code == 401
    assert web.get(url, headers={"X-Access-Token": box.token}).text.startswith("root:")
