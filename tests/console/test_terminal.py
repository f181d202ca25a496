"""The Terminal tab, in a real browser with real shells."""

import hashlib
import re
import secrets
import signal

import pytest
from playwright.sync_api import expect

from tests.harness.browser import MARKUP, SIZES, button, card, clipboard, console, link, review, submit, tab_to
from tests.harness.faulty_network import faulty_network
from tests.harness.waiting import wait_until
from tests.harness.work import sh

# Each seed types numbered bytes through drops, of which the server knows the outcome or not. What arrives between two
# stops has to be the start of what was typed between them, and all of it if there was no stop.
_CHECK_INPUT_QUEUE = """async () => {
    const { InputQueue } = await import("/console/terminal/input.js");
    for (let seed = 1; seed <= 500; seed++) {
        let state = seed * 7919;
        const below = (limit) => (state = (state * 48271) % 2147483647) % limit;
        const queue = new InputQueue();
        let typed = [], arrived = [], onTheWay = [], written = 0;
        const deliver = (count) => (arrived.push(...onTheWay.splice(0, count)), (written += count));
        const isStart = () => arrived.every((byte, index) => byte === typed[index]);
        for (let step = 0; step < 200; step++) {
            const action = below(8);
            if (action < 3) typed.push(step), queue.add(Uint8Array.of(step));
            if (action < 5 && below(2)) onTheWay.push(...queue.take());
            if (action === 5) deliver(below(onTheWay.length + 1)), below(2) && queue.confirm(written);
            if (action === 6) {
                queue.reattach(below(3) ? written : null, { isLate: below(3) === 0 });
                (onTheWay = []), (written = 0);
            }
            if (!isStart()) return `seed ${seed}, step ${step}`;
            if (action === 7 && queue.stop) {
                const keepsHeld = below(2) === 0;
                if (!keepsHeld || queue.stop !== "held") (typed = []), (arrived = []);
                queue.resume({ keepsHeld });
            }
        }
        arrived.push(...onTheWay, ...queue.take());
        if (!isStart() || (!queue.stop && arrived.length !== typed.length)) return `seed ${seed}, at the end`;
    }
    return "sound";
}"""
# A shell script would need `read -t` to run its trap, and bash drops a line that arrives just as that times out.
_FULL_SCREEN_PROGRAM = r"""
import os, signal
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"\x1b[2J\x1b[Hredrawn"))
os.write(1, b"\x1b[?1049h\x1b[Hfirst drawing")
os.read(0, 1)
signal.signal(signal.SIGWINCH, signal.SIG_IGN)
os.write(1, b"\x1b[?1049l")
"""


def terminal_of(sandbox):
    return f"sandboxes/{sandbox.sandbox_id}/terminal"


def screen(page):
    return page.locator(".xterm-rows")


def status(page):
    return card(page, "Terminal").get_by_role("status")


def stop_notice(page):
    return page.locator(".input-stopped")


def shells(page):
    return page.get_by_role("group", name="Shells").get_by_role("button")


def wait_for_prompt(page):
    expect(screen(page)).to_contain_text(re.compile(r"\$\s*$"))


def run(page, command, expected):
    page.keyboard.type(f"{command}\n")
    expect(screen(page)).to_contain_text(expected)


def begin_removal(page):
    """Type the start of `rm -r demo/cache`, which would remove too much by itself."""
    mark = secrets.token_hex(2)  # The screen may still show an earlier removal.
    run(page, f"clear; mkdir -p demo/{{cache,kept}}; echo {mark}-$?", f"{mark}-0")
    wait_for_prompt(page)
    page.keyboard.type("rm -r demo")
    expect(screen(page)).to_contain_text("rm -r demo")


def assert_only_cache_is_removed(page):
    run(page, 'echo "left: $(ls demo)."', "left: kept.")
    expect(screen(page)).not_to_contain_text("cannot remove")
    expect(stop_notice(page)).to_have_count(0)


def test_input_arrives_whole_and_once_through_resets_and_a_stall(server, sandbox):
    with faulty_network(server) as network, console(network, at=terminal_of(sandbox)) as page:
        wait_for_prompt(page)
        assert page.evaluate(_CHECK_INPUT_QUEUE) == "sound"

        # Some keys are lost on their way, and others are typed while the network is down.
        begin_removal(page)
        network.stall()
        page.keyboard.type("/ca")
        network.is_down = True
        network.reset()
        expect(status(page)).to_contain_text("Reconnecting")
        page.keyboard.type("che")
        network.is_down = False
        page.keyboard.type("\n")
        assert_only_cache_is_removed(page)

        # The keys arrive, and their confirmation is lost.
        begin_removal(page)
        network.stall(up=False)
        page.keyboard.type("/cache\n")
        wait_until(lambda: sh(sandbox, "ls demo") == "kept", "the command has run")
        network.reset()
        assert_only_cache_is_removed(page)

        # The connection falls silent, and delivers its keys after another has taken its place.
        begin_removal(page)
        network.stall()
        page.keyboard.type("/cache")
        expect(status(page)).to_contain_text("Waiting for your input to arrive")
        expect(screen(page)).to_contain_text("rm -r demo/cache")
        network.deliver_late()
        page.keyboard.type("\n")
        assert_only_cache_is_removed(page)


def test_input_stops_with_a_notice_when_its_delivery_is_unknown(server, sandbox):
    with faulty_network(server) as network, console(network, at=terminal_of(sandbox)) as page:
        wait_for_prompt(page)
        begin_removal(page)
        network.stall()
        page.keyboard.type("/ca")
        server.stop(signal.SIGKILL)
        server.start()
        network.reset()
        expect(stop_notice(page)).to_contain_text(re.compile("Not confirmed: .*/ca"))
        page.keyboard.type("che\n")
        expect(stop_notice(page)).to_contain_text("Not sent: che⏎")
        review(page, "terminal-stopped")
        page.keyboard.press("F6")
        tab_to(page, button(page, "Resume typing"))
        page.keyboard.type("/cache\n")
        assert_only_cache_is_removed(page)

        # A reload forgets the keys, but not that some were missing.
        begin_removal(page)
        network.stall()
        page.keyboard.type("/cache")
        network.is_down = True
        network.reset()
        expect(status(page)).to_contain_text("Reconnecting")
        page.goto("about:blank")
        network.is_down = False
        page.goto(f"{network.url}/console/#/{terminal_of(sandbox)}")
        expect(stop_notice(page)).to_contain_text("You left this terminal before")
        page.keyboard.type("\n")
        button(page, "Resume typing").click()
        page.keyboard.type("/cache\n")
        assert_only_cache_is_removed(page)


@pytest.mark.parametrize("action", ["pause", pytest.param("suspend", marks=pytest.mark.manual)])
def test_input_for_a_stopped_sandbox_waits_for_the_users_word(server, sandbox, action):
    with console(server, at=terminal_of(sandbox)) as page:
        wait_for_prompt(page)
        begin_removal(page)
        server.native(sandbox.sandbox_id, action)
        expect(status(page)).to_contain_text("The sandbox is not running")
        page.keyboard.type("/cache\n")
        button(page, "Wake it").click()
        expect(stop_notice(page)).to_contain_text("Not sent: /cache⏎")
        expect(screen(page)).to_contain_text("rm -r demo")
        button(page, "Send it").click()
        assert_only_cache_is_removed(page)


def test_a_shell_outlasts_leaving_the_tab_and_a_reload(server, sandbox):
    sandbox.files.write("full-screen", _FULL_SCREEN_PROGRAM)
    with console(server, at=terminal_of(sandbox)) as page:
        wait_for_prompt(page)
        # The terminal answers this query now, and must not answer it again in a replay.
        run(page, r"sleep 999 & printf '\e[c'; read -rsd c answer; echo answer-${answer:2}", "answer-?1;2")
        link(page, "Log").click()
        expect(screen(page)).to_have_count(0)
        link(page, "Terminal").click()
        expect(screen(page)).to_contain_text("answer-?1;2")
        run(page, "jobs", re.compile(r"\$ jobs\s*\[1\]\+\s+Running\s+sleep 999"))

        run(page, "python3 full-screen", "first drawing")
        page.reload()
        expect(screen(page)).to_contain_text("redrawn")
        run(page, "", "answer-?1;2")
        expect(shells(page)).to_have_count(1)

        # With nobody there, it lets go of the sandbox, and comes back for the next key.
        def is_resting():
            page.clock.set_system_time(page.evaluate("Date.now() / 1000") + 11 * 60)
            return "Disconnected while you are away" in status(page).inner_text()

        wait_until(is_resting, "the terminal has disconnected")
        run(page, "echo back-$?", "back-0")


def test_seven_browser_tabs_have_a_shell_each_which_can_be_found_again(server, sandbox):
    with console(server, at=terminal_of(sandbox)) as first:
        wait_for_prompt(first)
        pages = [first, *(first.context.new_page() for _ in range(6))]
        for page in pages[1:]:
            page.goto(first.url)
        for number, page in enumerate(pages):
            wait_for_prompt(page)
            run(page, f"tab={number}; echo tab-$tab-$$", f"tab-{number}-")
        pid = re.search(r"tab-6-(\d+)", screen(pages[6]).inner_text())[1]
        for page in pages[1:]:
            page.close()

        first.reload()
        expect(shells(first)).to_have_count(7)
        button(first, f"Shell {pid}").click()
        expect(screen(first)).to_contain_text(f"tab-6-{pid}")
        run(first, "echo again-$tab", "again-6")
        button(first, "End shell").click()
        submit(first, "End shell")
        expect(status(first)).to_contain_text("The shell ended with status 129")
        expect(shells(first)).to_have_count(6)
        button(first, "New shell").click()
        expect(shells(first)).to_have_count(7)
        wait_for_prompt(first)
        run(first, "echo new-$tab.", "new-.")


def test_the_clipboard_the_keys_and_a_phones_window_work(server, sandbox):
    with console(server, at=terminal_of(sandbox)) as page:
        wait_for_prompt(page)
        for number, keys in enumerate(["Control+v", "Control+Shift+V"]):
            page.evaluate("text => navigator.clipboard.writeText(text)", f"echo pasted-é-$(({number}))")
            page.keyboard.press(keys)
            run(page, "", f"pasted-é-{number}")

        # Both this paste and its echo are larger than what may be on its way at once.
        lines = "".join(f"{number:0999}\n" for number in range(300))
        run(page, "clear; echo reading-$?; head -n 300 | sha256sum", "reading-0")
        page.evaluate("text => navigator.clipboard.writeText(text)", lines)
        page.keyboard.press("Control+v")
        expect(screen(page)).to_contain_text(hashlib.sha256(lines.encode()).hexdigest())

        run(page, "clear; (echo word$?; sleep 999); echo never", "word0")
        corner = screen(page).bounding_box()
        first_word = (corner["x"] + 10, corner["y"] + 6)
        page.mouse.dblclick(*first_word)
        page.keyboard.press("Control+c")
        assert clipboard(page) == "word0"
        expect(screen(page)).not_to_contain_text("^C")
        page.keyboard.press("Control+c")
        expect(screen(page)).to_contain_text("^C")

        run(page, rf"clear; printf '\e]8;;{server.url}/livez\a%s\e]8;;\a\n' link-$? '{MARKUP}'", "link-0")
        page.on("dialog", lambda dialog: pytest.fail(dialog.message))
        page.mouse.click(*first_word)
        assert (len(page.context.pages), page.locator(".xterm [class*=underline], .xterm a").count()) == (1, 0)
        review(page, "terminal")
        page.keyboard.press("F6")
        expect(link(page, "Terminal")).to_be_focused()

        page.set_viewport_size(SIZES["phone"])
        button(page, "Ctrl+C").click()
        wait_until(lambda: screen(page).bounding_box()["width"] < SIZES["phone"]["width"], "the screen fits")
        run(page, "clear; stty size", re.compile(r"^\d+ [34]\d"))
