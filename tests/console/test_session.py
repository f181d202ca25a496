"""Signing in, staying signed in, and keeping the key from sandboxes' pages."""

import pytest
from playwright.sync_api import expect

from tests.harness.browser import button, console, link, notices, review, row, submit, tab_to
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh


def heading(page):
    return page.get_by_role("heading", level=1)


def test_signing_in_and_out_with_teams_themes_and_a_second_tab(server):
    key_of_another_team(server, "visitors")
    other = server.api("POST /keys", team="visitors")
    assert server.request("POST", "/volumes", json={"name": "own"}).status_code == 201
    with console(server, at="volumes") as page:
        expect(link(page, "own")).to_be_visible()
        for theme, colour in (("Dark", "rgb(13, 17, 20)"), ("Light", "rgb(246, 247, 248)")):
            page.get_by_label("Theme").select_option(theme)
            expect(page.locator("body")).to_have_css("background-color", colour)
        page.get_by_label("Theme").select_option("System")
        page.get_by_label("Team", exact=True).select_option("visitors")
        expect(page.get_by_text("None yet")).to_be_visible()

        second = page.context.new_page()
        second.goto(server.url)
        expect(second.get_by_text("in the team visitors")).to_be_visible()
        button(second, "Sign out").click()
        expect(heading(page)).to_have_text("Sign in")
        second.close()

        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_contain_text("not valid")
        review(page, "sign-in")
        page.get_by_label("API key").fill(f" {other['key']} ")
        page.keyboard.press("Enter")
        expect(page.get_by_text("None yet")).to_be_visible()
        server.api(f"DELETE /keys/{other['id']}")
        expect(page.get_by_role("alert")).to_contain_text("revoked")


@pytest.mark.parametrize("fault", ["refused", "503"])
def test_a_reload_while_the_api_is_away_reconnects(server, fault):
    def fail(route):
        return route.abort("connectionrefused") if fault == "refused" else route.fulfill(status=503, body="Busy")

    with console(server, at="templates") as page:
        expect(heading(page)).to_have_text("Templates")
        page.route("**/v1/**", fail)
        page.reload()
        expect(heading(page)).to_have_text("Reconnecting…")
        review(page, "reconnecting")
        page.unroute("**/v1/**")
        expect(heading(page)).to_have_text("Templates")


def test_the_console_outlasts_a_restart_of_the_server(server):
    with console(server) as page:
        expect(heading(page)).to_have_text("Sandboxes")
        reloaded = page.context.new_page()
        reloaded.goto(server.url)
        expect(heading(reloaded)).to_have_text("Sandboxes")
        page.get_by_label("Search").fill("later")
        server.stop()
        try:
            expect(page.get_by_role("alert")).to_contain_text("Reconnecting")
            with reloaded.expect_event("requestfailed", lambda request: request.is_navigation_request()):
                reloaded.evaluate("location.reload()")
        finally:
            server.start()
        server.api("POST /sandboxes", name="later")
        expect(row(page, "later")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.get_by_label("Search")).to_have_value("later")
        page.close()  # The other tab has to have kept the key itself.
        reloaded.goto(server.url)
        expect(row(reloaded, "later")).to_be_visible()


def test_a_ports_link_opens_a_page_that_cannot_use_the_login(server, sandbox):
    sandbox.commands.run("echo hi >index.html; python -m http.server 8000", background=True, timeout=0)
    wait_until(lambda: sh(sandbox, "ss -Hltn sport = 8000"), "it listens")
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}") as page:
        with page.context.expect_page() as opened:
            tab_to(page, link(page, "Open port 8000"))
        theirs = opened.value
        expect(theirs.locator("body")).to_have_text("hi")
        script = """async ([api, id]) => {
            const credentials = "include";
            const heard = [];
            const channel = new BroadcastChannel("session");
            channel.onmessage = (message) => heard.push(message.data);
            channel.postMessage({ type: "wanted" });
            await fetch(`${api}/v1/sandboxes/${id}/pause`, {method: "POST", mode: "no-cors", credentials});
            const read = await fetch(`${api}/v1/sandboxes`, {credentials}).then(() => "read", () => "refused");
            const frame = Object.assign(document.createElement("iframe"), {src: `${api}/console/`});
            await new Promise((done) => document.body.append(Object.assign(frame, {onload: done})));
            return [read, window.opener, sessionStorage.length, document.cookie, heard];
        }"""
        assert theirs.evaluate(script, [server.url, sandbox.sandbox_id]) == ["refused", None, 0, "", []]
        assert (theirs.frames[1].url.startswith(server.url), page.context.cookies()) == (False, [])
        assert server.state(sandbox.sandbox_id) == "running"


def test_the_team_does_not_change_while_an_action_is_under_way(server):
    key_of_another_team(server, "elsewhere")
    held = []
    with console(server) as page:
        team = page.get_by_label("Team", exact=True)
        own = team.input_value()
        page.route("**/v1/sandboxes", lambda route: held.append(route))
        button(page, "New sandbox").click()
        submit(page, "Create", {"Name": "Not a name"})
        team.select_option("elsewhere")
        expect(notices(page)).to_contain_text("is still under way")
        expect(team).to_have_value(own)
        held.pop().continue_()
        expect(button(page, "Back to the form")).to_be_visible()
        team.select_option("elsewhere")
        expect(page.get_by_text("in the team elsewhere")).to_be_visible()
        expect(notices(page)).to_be_empty()
