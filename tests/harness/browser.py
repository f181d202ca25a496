"""Opens pages, such as the console, in a real Chromium."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.harness.waiting import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 250)


@contextmanager
def new_page(**options):
    """Yield a page in a browser that can reach only this machine."""
    local = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=[local])
        page = browser.new_context(viewport={"width": 1280, "height": 760}, **options).new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 250)
        yield page


@contextmanager
def console(server, key=None):
    """Signed in, by keyboard. No script may fail, and the console may load nothing from elsewhere."""
    faults = []
    with new_page() as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda one: one.url.removeprefix("blob:").startswith(server.url) or faults.append(one.url))
        page.goto(server.url)
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(f"{key or server.key}\n")
        yield page
    assert faults == []


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        if target.and_(page.locator(":focus")).count():
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"The keyboard does not reach {target}")


def photograph(page, name):
    """For people to look at, if SCREENSHOTS names a folder."""
    for scheme in ("dark", "light") if "SCREENSHOTS" in os.environ else ():
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=Path(os.environ["SCREENSHOTS"], f"{name}-{scheme}.png"))
    if "SCREENSHOTS" in os.environ:
        page.emulate_media(media="screen")
        size = {side: f"{pixels}px" for side, pixels in page.viewport_size.items()}
        page.pdf(path=Path(os.environ["SCREENSHOTS"], f"{name}.pdf"), print_background=True, page_ranges="1", **size)
