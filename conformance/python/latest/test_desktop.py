import io
import re

import e2b
import pytest
from e2b_desktop import Sandbox
from PIL import Image

from support.target import BOOT_SECONDS, LIFETIME_SECONDS, labelled, unique, wait_for
from support.wire import web

SCREEN = (1280, 800)
CENTRE = (640, 400)


def create(metadata=None, **options):
    return Sandbox.create(
        timeout=LIFETIME_SECONDS, request_timeout=BOOT_SECONDS, metadata=labelled(metadata), **options
    )


@pytest.fixture(scope="module")
def desktop():
    with create(resolution=SCREEN) as sandbox:
        yield sandbox


def window_of(desktop, application):
    """Wait for the application's window to have the focus, and return its id."""

    def focused():
        try:
            windows = desktop.get_application_windows(application)
        except e2b.CommandExitException:
            return None
        return next((window for window in windows if window == desktop.get_current_window_id()), None)

    return wait_for(focused, f"a window of {application}", BOOT_SECONDS)


def test_a_screenshot_shows_the_whole_screen(desktop):
    assert desktop.get_screen_size() == SCREEN
    picture = Image.open(io.BytesIO(desktop.screenshot()))
    assert (picture.format, picture.size) == ("PNG", SCREEN)
    assert b"".join(desktop.screenshot("stream")).startswith(b"\x89PNG")


def test_a_window_gets_each_button_and_a_drag(desktop):
    def buttons(kind):
        pattern = rf"{kind} event.*?root:\((\d+),(\d+)\).*?button (\d)"
        found = re.findall(pattern, desktop.files.read("/tmp/events"), re.DOTALL)
        return [(int(button), (int(x), int(y))) for x, y, button in found]

    show_events = "exec xev -geometry 600x500+300+150 -event button >/tmp/events"
    watcher = desktop.commands.run(show_events, background=True, timeout=0)
    # A search also fails if any window closes during it, so `--sync` is not enough.
    search = "until xdotool search --onlyvisible --name 'Event Tester'; do sleep 1; done"
    desktop.commands.run(search, timeout=BOOT_SECONDS)
    desktop.left_click(*CENTRE)
    assert desktop.get_cursor_position() == CENTRE
    desktop.middle_click()
    desktop.right_click()
    desktop.scroll("up")
    desktop.scroll("down", 2)
    desktop.double_click()
    desktop.drag((500, 300), (700, 500))
    wait_for(lambda: (1, (700, 500)) in buttons("ButtonRelease"), "the drag to end")
    watcher.kill()
    assert buttons("ButtonPress") == [*((button, CENTRE) for button in (1, 2, 3, 4, 5, 5, 1, 1)), (1, (500, 300))]


def test_a_launched_terminal_takes_what_is_typed(desktop):
    desktop.launch("xfce4-terminal")
    assert "Terminal" in desktop.get_window_title(window_of(desktop, "xfce4-terminal"))
    desktop.write("echo 'Typed, in two pieces: $5 & more' >~/typed; exitt")
    desktop.press("backspace")
    desktop.press("enter")
    wait_for(lambda: desktop.files.exists("typed") and desktop.files.read("typed"), "the command to run")
    assert desktop.files.read("typed") == "Typed, in two pieces: $5 & more\n"


def test_a_file_opens_in_an_editor(desktop):
    def title():
        return desktop.commands.run("xdotool getwindowfocus getwindowname || true").stdout

    desktop.files.write("/home/user/note.txt", "old\n")
    desktop.open("/home/user/note.txt")
    wait_for(lambda: "note.txt" in title(), "an editor to show the file", BOOT_SECONDS)
    desktop.press(["ctrl", "a"])
    desktop.write("new")
    desktop.press(["ctrl", "s"])
    wait_for(lambda: desktop.files.read("note.txt").strip() == "new", "the file to be saved")


def test_the_stream_serves_its_page_until_it_is_stopped(desktop):
    desktop.stream.start(require_auth=True)
    with pytest.raises(RuntimeError, match="already running"):
        desktop.stream.start()
    assert "noVNC" in web.get(desktop.stream.get_url(auth_key=desktop.stream.get_auth_key())).text
    desktop.stream.stop()
    wait_for(lambda: desktop.commands.run("pgrep -x x11vnc || true").stdout == "", "the VNC server to end")


def test_a_failed_start_leaves_no_sandbox():
    metadata = {"case": unique()}
    with pytest.raises(e2b.TimeoutException, match="Could not start Xvfb"):
        create(metadata, template="base")
    assert Sandbox.list(query=e2b.SandboxQuery(metadata=labelled(metadata))).next_items() == []
