"""E2B's desktop clients work on the template `desktop`, whose stream works in a real browser."""

import re
import time

import pytest
from e2b import Sandbox
from playwright.sync_api import expect

from tests.harness.browser import button, console, new_page, review
from tests.harness.conformance import python_of, run_suite
from tests.harness.example import ROOT, run_program
from tests.harness.sealed import web
from tests.harness.waiting import wait_until
from tests.harness.work import sh

pytestmark = [pytest.mark.manual, pytest.mark.timeout(3000)]
COLOUR_AT_CENTRE = "canvas => [...canvas.getContext('2d').getImageData(512, 384, 1, 1).data]"
# The client prepares `stream` only for a sandbox that it has created itself.
START_STREAM = """
from e2b_desktop.main import Sandbox, _VNCServer
desktop = Sandbox.connect({sandbox_id!r}, timeout=3000)
desktop._display = ":0"
stream = _VNCServer(desktop)
stream.start(require_auth=True)
print(stream.get_auth_key())
"""


def run_client(server, code, directory=None):
    """Run code with `e2b-desktop`, which needs a later SDK than the tests have."""
    return run_program([python_of("python-latest"), "-c", code], server.env, directory, timeout=1200)


def start_desktop(server, *statements, options=""):
    """Return the new sandbox, and what the statements have printed. They call it `desktop`."""
    create = f"from e2b_desktop import Sandbox; desktop = Sandbox.create(timeout=3000, {options})"
    output = run_client(server, "\n".join([create, *statements]))
    (sandbox_id,) = server.sandbox_ids()
    return Sandbox.connect(sandbox_id, timeout=3000), output.strip()


def wait_for_window(sandbox, selector):
    """Search until the window is there. A search also fails if any window closes during it."""
    sandbox.commands.run(f"until xdotool search --onlyvisible {selector}; do sleep 3; done", timeout=900)


def keep_screenshot(sandbox, name):
    sh(sandbox, "scrot --overwrite /tmp/screen.png")
    (ROOT / ".reports").mkdir(exist_ok=True)
    (ROOT / f".reports/{name}.png").write_bytes(sandbox.files.read("/tmp/screen.png", format="bytes"))


def test_the_manuals_example_streams_to_a_browser_also_after_a_suspend(server, tmp_path):
    example = re.search(r"^```python\n(.*?)^```", (ROOT / "docs/desktop.md").read_text(), re.DOTALL | re.MULTILINE)[1]
    url = run_client(server, example, tmp_path).strip()
    assert (tmp_path / "screen.png").read_bytes().startswith(b"\x89PNG")
    (sandbox_id,) = server.sandbox_ids()
    Sandbox.pause(sandbox_id)
    desktop = Sandbox.connect(sandbox_id, timeout=3000)
    wait_for_window(desktop, "--class xfce4-terminal")  # It must not cover the next window.
    keep_screenshot(desktop, "desktop")

    # This window is white, and lists the keys that it gets.
    desktop.commands.run(
        "exec xev -bw 0 -geometry 800x600+100+80 -event keyboard >/tmp/keys", background=True, timeout=0
    )
    wait_for_window(desktop, "--name 'Event Tester'")
    with new_page(ignore_https_errors=True) as page:
        page.goto(re.sub(r"password=\w+", "password=wrong", url))
        expect(page.locator("#noVNC_status")).to_contain_text("password check failed")

        page.goto(url)
        screen = page.locator("#noVNC_container canvas")
        wait_until(lambda: screen.evaluate(COLOUR_AT_CENTRE) == [255] * 4, "the browser shows the white window")

        def gets_a_key():
            screen.click()  # The window manager gives the focus some time after a click.
            page.keyboard.press("q")
            time.sleep(1)
            return "keysym 0x71, q" in desktop.files.read("/tmp/keys")

        wait_until(gets_a_key, "the window has the key")


def test_the_console_shows_the_screen_beside_a_stream_that_starts_later(server):
    desktop, _ = start_desktop(server)
    desktop.commands.run(
        "exec xev -bw 0 -geometry 800x600+100+80 -event keyboard >/tmp/keys", background=True, timeout=0
    )
    wait_for_window(desktop, "--name 'Event Tester'")
    with console(server, at=f"sandboxes/{desktop.sandbox_id}/desktop") as page:
        screen = page.locator(".desktop canvas:visible")

        def wait_for_white_window():
            wait_until(lambda: screen.evaluate(COLOUR_AT_CENTRE) == [255] * 4, "the console shows the white window")

        def gets_a_key():
            screen.click()
            page.keyboard.press("q")
            time.sleep(1)
            return "keysym 0x71, q" in desktop.files.read("/tmp/keys")

        button(page, "Show the screen").click()
        wait_for_white_window()
        button(page, "Take control").click()
        wait_until(gets_a_key, "the window has the key")
        review(page, "real-desktop")
        assert sh(desktop, "ss -Hltnp | awk '/hullbox-screen/ { print $4 }'") == "127.0.0.1:5999"

        password = run_client(server, START_STREAM.format(sandbox_id=desktop.sandbox_id)).strip()
        sh(desktop, "pkill -x hullbox-screen")
        button(page, "Connect again").click()
        page.get_by_label("VNC password").fill(password)
        page.keyboard.press("Enter")
        wait_for_white_window()


@pytest.mark.parametrize(
    ("start", "window_class"),
    [
        ("launch('google-chrome', 'https://a.test/page')", "Google-chrome"),
        ("launch('firefox', 'https://a.test/page')", "firefox-esr"),
        ("open('https://a.test/page')", "firefox-esr"),
    ],
    ids=["chromium", "firefox", "open"],
)
def test_a_browser_trusts_the_gateway_and_gets_a_credential_added(server, request, start, window_class):
    page = b"<title>Through the gateway</title><body style='background: gold'><script>fetch('/ran')</script>"
    server.world.pages["/page"] = lambda _: web.Reply(headers={"content-type": "text/html"}, body=page)
    network = {"allow_out": ["a.test"], "deny_out": ["0.0.0.0/0"]}
    network["rules"] = {"a.test": [{"transform": {"headers": {"X-Added": "by the gateway"}}}]}
    desktop, _ = start_desktop(server, f"desktop.{start}", options=f"network={network}")

    def script_requests():
        return [request for request in server.world.requests if request.target == "/ran"]

    try:
        (sent, *_) = wait_until(script_requests, "the page's script has run", 900)
        assert (sent.port, "by the gateway" in str(sent.headers)) == (443, True)
        titles = f"xdotool search --onlyvisible --class {window_class} getwindowname %@ || true"
        wait_until(lambda: "Through the gateway" in sh(desktop, titles), "its window has the page's title")
    finally:
        keep_screenshot(desktop, f"desktop-{request.node.callspec.id}")


def test_a_template_is_built_from_the_desktops_image(server, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM e2bdev/desktop:latest\nRUN echo own >/own\n")
    server.cli("templates", "build", "own", tmp_path)
    desktop, size = start_desktop(server, "print(desktop.get_screen_size())", options="template='own'")
    assert (size, desktop.files.read("/own")) == ("(1024, 768)", "own\n")


@pytest.mark.parametrize("client", ["python-latest", "js"])
def test_the_conformance_cases_pass(server, client):
    outcome = run_suite(server, client, "desktop")
    assert (outcome.status, outcome.failed) == (0, []), outcome.output[-20_000:]
    assert outcome.passed
    assert server.sandbox_ids() == []
    print(outcome.table)
