"""A sandbox's ports are listed, and a link opens a private one in a real browser, for that port's own pages only."""

import json

import httpx
from playwright.sync_api import expect

from tests.harness.browser import new_page
from tests.harness.waiting import wait_until

# It serves a page with a script and a WebSocket on two ports, and lists every request that it has had at /seen.
SITE = r"""
import base64, hashlib, json, socket, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = "<script src=/app.js></script><h1>Private</h1>"
seen = []

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        seen.append(f"{self.command} {self.path}\n{self.headers}")
        if key := self.headers["Sec-WebSocket-Key"]:
            accept = base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest())
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                             b"Sec-WebSocket-Accept: %b\r\n\r\n\x81\x02hi" % accept)
            return self.rfile.read(1)
        body = {"/app.js": "window.loaded = true", "/seen": json.dumps(seen)}.get(self.path, PAGE)
        self.send_response(200)
        self.send_header("Content-Type", "text/javascript" if self.path == "/app.js" else "text/html")
        self.send_header("Cache-Control", "max-age=600" if self.path == "/app.js" else "no-store")
        self.send_header("Set-Cookie", "own=1")
        self.end_headers()
        self.wfile.write(body.encode())
    do_POST = do_GET

class OnIpv6(ThreadingHTTPServer):
    address_family = socket.AF_INET6

threading.Thread(target=OnIpv6(("::1", 8001), Handler).serve_forever).start()
ThreadingHTTPServer(("0.0.0.0", 8000), Handler).serve_forever()
"""
OPEN_SOCKET = """url => new Promise(done => {
    const socket = new WebSocket(url.replace("http", "ws"));
    socket.onmessage = event => done(event.data);
    socket.onerror = () => done("refused");
})"""
LOAD = """([tag, src]) => new Promise(done => document.body.append(
    Object.assign(document.createElement(tag), {src, onload: () => done("loaded"), onerror: () => done("refused")})
))"""
SEND = "([url, method]) => fetch(url, {method, mode: 'no-cors', credentials: 'include'}).then(reply => reply.status)"
GO_TO = "url => { location = url }"


def test_ports_are_listed_and_a_link_opens_a_private_one_for_its_own_pages_only(server):
    sandbox = server.create(network={"allowPublicTraffic": False})
    route = f"/sandboxes/{sandbox.sandbox_id}"
    assert server.api(f"GET {route}/ports") == {"ports": []}
    assert [entry for entry in server.api(f"GET {route}/timeline")["entries"] if entry["kind"] != "lifecycle"] == []
    sandbox.files.write("site.txt", SITE)
    sandbox.commands.run("exec python site.txt", background=True, timeout=0)
    wait_until(lambda: len(server.api(f"GET {route}/ports")["ports"]) == 2, "the site listens")
    url, other_url = (f"http://{sandbox.get_host(port)}" for port in (8000, 8001))
    assert server.api(f"GET {route}/ports")["ports"] == [
        {"port": 8000, "addresses": ["0.0.0.0"], "process": "python", "url": url},
        {"port": 8001, "addresses": ["::1"], "process": "python", "url": other_url},
    ]
    link, other_link = (server.api(f"POST {route}/ports/{port}/link")["url"] for port in (8000, 8001))

    with new_page() as page:
        assert page.goto(url).status == 403
        page.goto(f"{server.url}/livez")  # The console has this origin.
        page.evaluate(GO_TO, link)
        expect(page.get_by_role("heading")).to_have_text("Private")
        assert page.url == f"{url}/"
        readable = page.evaluate(
            "[document.cookie, document.referrer, navigation.activation?.from?.url,"
            " navigation.entries().map(entry => entry.url), performance.getEntries().map(entry => entry.name)]"
        )
        assert (readable[0], "ticket" in json.dumps(readable)) == ("own=1", False)
        assert page.reload().status == 200
        assert page.evaluate("window.loaded")
        assert (page.evaluate(OPEN_SOCKET, f"{url}/own"), page.evaluate(SEND, ["/own", "POST"])) == ("hi", 200)
        assert "403" in page.evaluate("navigator.serviceWorker.register('/app.js').catch(String)")
        (cookie,) = [cookie for cookie in page.context.cookies() if cookie["name"] == "hullbox_port"]
        assert (cookie["httpOnly"], cookie["domain"]) == (True, sandbox.get_host(8000).partition(":")[0])

        # Another port's host name is of the same site, as another sandbox's is.
        assert page.goto(other_url).status == 403
        page.goto(other_link)
        expect(page.get_by_role("heading")).to_have_text("Private")
        assert page.evaluate(OPEN_SOCKET, f"{url}/foreign") == "refused"
        assert page.evaluate(LOAD, ["script", f"{url}/app.js"]) == "refused"
        page.evaluate(LOAD, ["iframe", f"{url}/foreign"])
        for method in ("GET", "POST"):
            page.evaluate(SEND, [f"{url}/foreign", method])
        with page.expect_response(f"{url}/") as navigation:
            page.evaluate(GO_TO, url)
        assert (navigation.value.status, "hullbox_port" in navigation.value.request.header_value("cookie")) == (
            403,
            True,
        )
        assert page.context.new_page().goto(url).status == 200

    seen = httpx.get(f"{url}/seen", headers={"e2b-traffic-access-token": sandbox.traffic_access_token}).text
    assert ("POST /own" in seen, "own=1" in seen) == (True, True)
    assert [text for text in ("foreign", "ticket", "hullbox_port", sandbox.traffic_access_token) if text in seen] == []
