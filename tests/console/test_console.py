import os

from playwright.sync_api import expect

from tests.harness.browser import console, photograph, tab_to
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_sandbox_is_watched_used_and_ended_by_keyboard(server, tmp_path):
    with console(server) as page:
        button, link = (
            lambda name, role=role: page.get_by_role(role, name=name, exact=True) for role in ("button", "link")
        )
        expect(page.get_by_role("heading", name="Sandboxes")).to_be_focused()
        sandbox = server.create(metadata={"task": "fix the build", "note": MARKUP})
        row = page.get_by_role("row").filter(has_text=sandbox.sandbox_id)
        expect(row).to_contain_text(f"note={MARKUP}")
        expect(row.get_by_role("img", name="Memory is at")).to_be_visible()
        photograph(page, "sandboxes")
        tab_to(page, link(sandbox.sandbox_id))
        expect(page.get_by_role("img", name="CPU is at")).to_be_visible()
        photograph(page, "overview")

        tab_to(page, link("Terminal"))
        expect(screen := page.locator(".xterm-rows")).to_contain_text("$")
        page.keyboard.type(f"echo '{MARKUP}' >'{MARKUP}'; ls -la --color; echo $((6*7)) $(tput cols)\n")
        expect(screen).to_contain_text("42 1")
        for action in ("suspend", "wake"):
            server.native(sandbox.sandbox_id, action)
        page.keyboard.type("echo $((7*111111))\n")
        expect(screen).to_contain_text("777777")
        photograph(page, "terminal")
        page.keyboard.press("F6")
        tab_to(page, link("Files"))
        wait_until(
            lambda: not server.api(f"GET /sandboxes/{sandbox.sandbox_id}/commands")["commands"], "the shell ends"
        )

        (tmp_path / "sent.txt").write_text("sent")
        page.locator("input[type=file]").set_input_files(tmp_path / "sent.txt")
        with page.expect_download() as download:
            tab_to(page, button("Download sent.txt"))
        assert download.value.path().read_text() == sh(sandbox, "cat sent.txt") == "sent"
        photograph(page, "files")
        tab_to(page, link(MARKUP))
        expect(page.locator("pre")).to_have_text(MARKUP)
        tab_to(page, link("Log"))
        expect(page.get_by_role("table")).to_contain_text("Sandbox created")
        assert page.locator("main img").count() == 0

        for action, state in (("Pause", "paused"), ("Suspend", "suspended"), ("Wake", "running")):
            tab_to(page, button(action))
            expect(page.locator("h1 + span")).to_have_text(state)
            assert server.state(sandbox.sandbox_id) == state
        tab_to(page, button("Delete"))
        expect(button("Cancel")).to_be_focused()
        tab_to(page, page.get_by_role("dialog").get_by_role("button", name="Delete"))
        expect(page.get_by_role("heading", name="Sandboxes")).to_be_visible()
        assert server.state(sandbox.sandbox_id) == "deleted"


def test_builds_workers_themes_and_teams(server):
    other = server.api("POST /keys", team=server.api("GET /me", key=key_of_another_team(server))["team"]["name"])
    steps = [{"type": "run", "command": f"echo '{MARKUP}!'; exit 3"}]
    server.api("POST /templates/app/builds", template="base", memory_mib=512, steps=steps)
    with console(server) as page:
        page.get_by_role("link", name="Templates").click()
        page.get_by_role("link", name="app").click()
        expect(page.get_by_label("Build log")).to_contain_text("exit status 3")
        expect(page.get_by_role("table")).to_contain_text("failed")
        assert page.locator("main img").count() == 0
        photograph(page, "build")
        page.get_by_role("link", name="Pools and workers").click()
        expect(page.get_by_role("cell", name=os.environ["HULLBOX_VMM"])).to_be_visible()
        photograph(page, "capacity")

        for theme, colour in (("Dark", "rgb(13, 17, 20)"), ("Light", "rgb(246, 247, 248)")):
            page.get_by_label("Theme").select_option(theme)
            expect(page.locator("body")).to_have_css("background-color", colour)
        page.get_by_role("link", name="Templates").click()
        page.get_by_label("Team").select_option("another")
        expect(page.get_by_text("None yet")).to_be_visible()

        page.get_by_role("button", name="Sign out").click()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_contain_text("not valid")
        photograph(page, "sign-in")
        page.keyboard.type(f"{other['key']}\n")
        expect(page.get_by_text("None yet")).to_be_visible()
        server.api(f"DELETE /keys/{other['id']}")
        expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_a_sandboxs_page_cannot_use_the_login(server, sandbox):
    sandbox.commands.run("echo hi >index.html; python -m http.server 8000", background=True, timeout=0)
    wait_until(lambda: sh(sandbox, "ss -Hltn sport = 8000"), "it listens")
    with console(server) as page:
        expect(page.get_by_role("link", name=sandbox.sandbox_id)).to_be_visible()
        with page.context.expect_page() as opened:
            page.evaluate("url => open(url)", f"http://{sandbox.get_host(8000)}/")
        expect((theirs := opened.value).locator("body")).to_have_text("hi")
        script = """async ([api, id]) => {
            const credentials = "include";
            await fetch(`${api}/v1/sandboxes/${id}/pause`, {method: "POST", mode: "no-cors", credentials});
            const read = await fetch(`${api}/v1/sandboxes`, {credentials}).then(() => "read", () => "refused");
            const frame = Object.assign(document.createElement("iframe"), {src: `${api}/console/`});
            await new Promise((done) => document.body.append(Object.assign(frame, {onload: done})));
            return [read, window.opener, sessionStorage.length, document.cookie];
        }"""
        assert theirs.evaluate(script, [server.url, sandbox.sandbox_id]) == ["refused", None, 0, ""]
        assert (theirs.frames[1].url.startswith(server.url), page.context.cookies()) == (False, [])
        assert server.state(sandbox.sandbox_id) == "running"
