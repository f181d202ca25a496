"""Opens pages, such as the console, in a real Chromium."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect, sync_playwright

from tests.harness.waiting import PATIENCE_SECONDS

MARKUP = "<img src=x onerror=alert(1)>"
"""Wherever a test puts this, it has to stay text. `review` fails if it has become an element."""
SIZES = {"desktop": {"width": 1280, "height": 760}, "phone": {"width": 375, "height": 720}}

_FIND_VIOLATIONS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""
_FIND_TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll("dialog, .card, .scroll")]
    .filter((element) => element.scrollWidth > element.clientWidth + 1)
    .map((element) => element.cloneNode().outerHTML)"""

expect.set_options(timeout=PATIENCE_SECONDS * 250)


@contextmanager
def new_page(**options):
    """Yield a page in a browser that can reach only this machine."""
    local = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=[local])
        context = browser.new_context(viewport=SIZES["desktop"], **options)
        context.set_default_timeout(PATIENCE_SECONDS * 250)
        yield context.new_page()


@contextmanager
def console(server, key=None, at=""):
    """Yield the console's page at the address `#/{at}`, after signing in by keyboard.

    No script may fail, and the console may load nothing from elsewhere.
    """
    faults = []
    with new_page(permissions=["clipboard-read", "clipboard-write"]) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda one: one.url.removeprefix("blob:").startswith(server.url) or faults.append(one.url))
        page.goto(f"{server.url}/console/#/{at}")
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(f"{key or server.key}\n")
        yield page
    assert faults == []


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def row(scope, text):
    return scope.get_by_role("row").filter(has_text=text)


def notices(page):
    return page.get_by_role("status", name="Notices")


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def fill_in(page, values):
    """Set the open dialog's fields by their labels. True and False are for checkboxes."""
    for label, value in values.items():
        field = page.get_by_role("dialog").get_by_label(label, exact=True)
        if isinstance(value, bool):
            field.set_checked(value)
        elif field.evaluate("element => element.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)


def submit(page, verb, values=None):
    """Fill in the open dialog, press one of its buttons, and wait until it has closed."""
    fill_in(page, values or {})
    pressed = button(page.get_by_role("dialog"), verb)
    pressed.click()
    expect(pressed).to_have_count(0)


def tab_to(page, target):
    """Reach an element with the Tab key alone, and press Enter on it."""
    expect(target).to_be_visible()
    for _ in range(100):
        if target.and_(page.locator(":focus")).count():
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"The keyboard does not reach {target}")


def review(page, name):
    """Check what is on the screen with axe-core, and that it fits: in dark on a phone, and in light on a desktop.

    If SCREENSHOTS names a folder, this also saves pictures for people to look at.
    """
    assert page.locator("img[src=x]").count() == 0
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE_SCRIPT)
    for size, scheme in (("phone", "dark"), ("desktop", "light")):
        page.set_viewport_size(SIZES[size])
        page.emulate_media(color_scheme=scheme)
        if "SCREENSHOTS" in os.environ:
            page.screenshot(path=Path(os.environ["SCREENSHOTS"], f"{name}-{size}.png"), full_page=size == "phone")
        assert page.evaluate(_FIND_VIOLATIONS) == [], (name, size)
        assert page.evaluate(_FIND_TOO_WIDE) == [], (name, size)
    if "SCREENSHOTS" in os.environ:
        page.emulate_media(media="screen")
        sides = {side: f"{pixels}px" for side, pixels in SIZES["desktop"].items()}
        page.pdf(path=Path(os.environ["SCREENSHOTS"], f"{name}.pdf"), print_background=True, page_ranges="1", **sides)
