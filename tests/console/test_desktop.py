"""The Desktop tab, with a small VNC server in a sandbox. `tests/desktop` has the test with a real desktop."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.harness.browser import button, card, console, link, notices, review
from tests.harness.waiting import wait_until
from tests.harness.work import sh

VNC_SERVER = (Path(__file__).parents[1] / "harness/vnc_server.pl").read_text()
RESPONSE_FOR_SECRET = "9613a23f1dcac5419613a23f1dcac541"
RED = [255, 0, 0, 255]
COLOUR_AT_CENTRE = "canvas => [...canvas.getContext('2d').getImageData(32, 24, 1, 1).data]"
# JPEG, Tight's PNG, a quality for Tight's JPEG, and cursors. noVNC shows these through URLs that the policy forbids.
FORBIDDEN_ENCODINGS = {21, -260, *range(-32, -22), -239, 0x574D5664}


def start_vnc_server(sandbox, response=""):
    sandbox.files.write("vnc.pl", VNC_SERVER)
    sh(sandbox, f"perl vnc.pl 5900 {response} >vnc.log 2>&1 & until [ -s vnc.log ]; do sleep 0.1; done")


def wait_for_screen(page):
    canvas = card(page, "Desktop").locator("canvas")
    expect(canvas).to_be_visible()
    wait_until(lambda: canvas.evaluate(COLOUR_AT_CENTRE) == RED, "the screen is red")
    return canvas


def test_a_screen_is_shown_and_takes_input_once_the_user_has_control(server, sandbox):
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}/desktop") as page:
        button(page, "Show the screen").click()
        expect(notices(page)).to_contain_text("This sandbox has no x11vnc")
        start_vnc_server(sandbox)
        button(page, "Look again").click()
        canvas = wait_for_screen(page)
        canvas.click(position={"x": 1, "y": 1})
        page.keyboard.press("w")

        button(page, "Take control").click()
        canvas.click()
        page.keyboard.press("q")
        page.keyboard.press("F6")
        expect(link(page, "Desktop")).to_be_focused()
        log = wait_until(lambda: "key 0" in (text := sandbox.files.read("vnc.log")) and text, "the key has arrived")
        assert re.fullmatch(r"pointer 1 3[12] 2[34]\nkey 1 113", "\n".join(re.findall(r"(?:pointer|key) 1 .*", log)))
        offered = set(map(int, re.search("encodings (.*)", log)[1].split()))
        assert (7 in offered, offered & FORBIDDEN_ENCODINGS) == (True, set())
        review(page, "desktop")

        server.native(sandbox.sandbox_id, "pause")
        expect(card(page, "Desktop")).to_contain_text("The screen returns when the sandbox runs")
        button(page, "Wake it").click()
        wait_for_screen(page)

        sh(sandbox, "pkill -x perl")
        expect(page.get_by_role("alert")).to_have_text("The connection to the screen has ended.")


@pytest.mark.manual
def test_a_stream_with_a_password_asks_for_it(server, sandbox):
    start_vnc_server(sandbox, RESPONSE_FOR_SECRET)
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}/desktop") as page:
        page.get_by_label("VNC password").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That password was refused.")
        review(page, "desktop-password")
        page.get_by_label("VNC password").fill("secret")
        page.keyboard.press("Enter")
        wait_for_screen(page)
