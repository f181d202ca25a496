"""One sandbox's page: its lifecycle, its details and its timeline."""

import re

from e2b import Sandbox
from playwright.sync_api import expect

from tests.harness.browser import MARKUP, button, card, console, link, notices, review, row, submit, tab_to
from tests.harness.teams import key_of_another_team
from tests.harness.work import sh


def state(page):
    return page.locator(".heading .badge")


def test_a_sandbox_is_paused_woken_and_deleted_by_keyboard_and_keeps_its_timeline(server):
    sandbox_id = server.api("POST /sandboxes", timeout_seconds=7800)["id"]
    with console(server) as page:
        tab_to(page, link(page, sandbox_id))
        tab_to(page, button(page, "Pause"))
        expect(state(page)).to_have_text("paused")
        expect(page.locator(".heading")).to_contain_text(re.compile(r"2 h \d+ min left once woken"))
        tab_to(page, button(page, "Change timeout"))
        expect(page.get_by_label("Duration")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator(".heading")).to_contain_text(re.compile(r"3 h \d+ min left once woken"))
        expect(page.get_by_role("dialog")).to_have_count(0)

        for tab in ("Terminal", "Desktop", "Files"):
            tab_to(page, link(page, tab))
            expect(page.get_by_text(f"This sandbox was paused on request. The {tab} tab works only")).to_be_visible()
        review(page, "paused")
        tab_to(page, button(page, "Wake it"))
        expect(link(page, ".bashrc")).to_be_visible()
        expect(page.locator(".heading")).to_contain_text(re.compile(r"3 h \d+ min leftChange"))
        assert 11000 < server.native(sandbox_id)["timeout_remaining_seconds"] <= 11400
        tab_to(page, button(page, "Suspend"))
        expect(state(page)).to_have_text("suspended")

        tab_to(page, button(page, "Delete"))
        expect(button(page, "Cancel")).to_be_focused()
        tab_to(page, button(page.get_by_role("dialog"), "Delete"))
        expect(state(page)).to_have_text("deleted")
        assert server.state(sandbox_id) == "deleted"
        page.reload()
        expect(card(page, "Timeline")).to_contain_text(re.compile("Sandbox killed.*Sandbox created", re.DOTALL))
        review(page, "deleted")
        tab_to(page, link(page, "Log"))
        expect(row(page, "Sandbox created")).to_be_visible()
        review(page, "log")


def test_another_teams_sandbox_is_not_found(server, sandbox):
    with console(server, key_of_another_team(server), at=f"sandboxes/{sandbox.sandbox_id}") as page:
        expect(page.get_by_role("heading", level=1)).to_have_text("Not found")
        expect(page.get_by_role("main")).not_to_contain_text("deleted")


def test_details_update_around_a_selection_and_what_is_being_typed(server):
    sandbox_id = server.api("POST /sandboxes", metadata={"task": "fix the build", MARKUP: MARKUP})["id"]
    with console(server, at=f"sandboxes/{sandbox_id}/overview") as page:
        expect(page.get_by_role("img", name="CPU is at")).to_be_visible()
        review(page, "details")
        page.get_by_text("fix the build").select_text()
        server.api(f"PATCH /sandboxes/{sandbox_id}", idle_suspend_seconds=1800)
        expect(card(page, "Details")).to_contain_text("After 30 min")
        assert page.evaluate("String(getSelection())") == "fix the build"

        link(page, "Network").click()
        page.get_by_label("Host or address").press_sequentially("half.ty")
        server.api(f"PUT /sandboxes/{sandbox_id}/network", default="deny", allow=["a.test"])
        expect(page.get_by_role("list", name="Allowlist")).to_contain_text("a.test")
        page.keyboard.type("ped")
        expect(page.get_by_label("Host or address")).to_have_value("half.typed")

        link(page, "Details").click()
        button(page, "Rename").click()
        page.keyboard.type("re")
        server.native(sandbox_id, "pause")
        expect(state(page)).to_have_text("paused")
        page.keyboard.type("named\n")
        expect(page.get_by_role("heading", level=1)).to_have_text("renamed")


def test_the_timeline_shows_work_and_leads_to_a_diff_and_a_rollback(server, sandbox):
    sandbox.files.write("app.py", "import sys\n\nprint('one')\nsys.exit(0)\n")
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}") as page:
        timeline = card(page, "Timeline")
        expect(timeline).to_contain_text("Wroteapp.py")
        button(page, "New checkpoint").click()
        submit(page, "Take checkpoint", {"Name": "clean"})
        page.mouse.move(0, 0)
        expect(button(timeline, "Roll back to clean")).to_be_visible()

        sandbox.files.write(f"é {MARKUP}", f"{MARKUP}\n")
        failing = sandbox.commands.run(f"sed -i s/one/two/ app.py; echo '{MARKUP}!' >&2; exit 3", background=True)
        expect(timeline.get_by_role("listitem").filter(has_text="sed -i").locator(".badge")).to_have_text("exit 3")
        failing.disconnect()
        tab_to(page, timeline.locator("summary").filter(has_text="sed -i"))
        expect(page.get_by_role("group", name="Errors")).to_have_text(f"{MARKUP}!")
        review(page, "timeline")
        page.get_by_label("Show").select_option(label="Files")
        expect(timeline.get_by_role("listitem")).to_have_count(2)
        page.get_by_label("Show").select_option(label="Everything")

        link(page, "Changes since clean").click()
        edited = card(page, "Diff").locator("details").filter(has_text="/home/user/app.py")
        expect(edited.locator(".diff > .bad")).to_have_text("3-print('one')")
        expect(edited.locator(".diff > .good")).to_have_text("3+print('two')")
        expect(card(page, "Diff")).to_contain_text(f"/home/user/é {MARKUP}+1")
        review(page, "changes")

        link(page, "Timeline").click()
        button(timeline, "Roll back to clean").click()
        review(page, "rollback")
        submit(page, "Roll back")
        expect(notices(page)).to_contain_text("Rolled back to clean")
        assert sh(sandbox, "python app.py; ls") == "one\napp.py"
        # The second checkpoint has the state that the rollback replaced.
        assert len(server.api(f"GET /sandboxes/{sandbox.sandbox_id}/checkpoints")["checkpoints"]) == 2
        button(page, "Delete clean").click()
        submit(page, "Delete")
        expect(button(timeline, "Roll back to clean")).to_have_count(0)


def test_a_long_timeline_begins_with_its_latest_entries(server, sandbox):
    sandbox.files.write_files([{"path": f"file-{number}", "data": ""} for number in range(150)])
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}") as page:
        files = card(page, "Timeline").locator("summary code")
        expect(files.first).to_have_text("file-149")
        expect(files).to_have_count(100)
        sandbox.files.write("file-150", "")
        button(page, "Show earlier").click()
        page.mouse.move(0, 0)
        expect(files).to_have_text([f"file-{number}" for number in range(150, -1, -1)])
        expect(button(page, "Show earlier")).to_have_count(0)


def test_a_named_snapshot_and_a_fork_are_offered_as_links(server, sandbox):
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}") as page:
        button(page, "Fork").click()
        expect(notices(page)).to_contain_text("The copy")
        assert notices(page).get_by_role("link").inner_text() in set(server.sandbox_ids()) - {sandbox.sandbox_id}
        expect(page.get_by_role("heading", level=1)).to_have_text(sandbox.sandbox_id)
        button(page, "Dismiss").click()

        button(page, "Snapshot").click()
        submit(page, "Take snapshot", {"Name": "golden"})
        link(page, "golden:default").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("golden")
        link(page, "Snapshots").click()
        expect(row(page, "golden")).to_be_visible()
        review(page, "snapshots")
        button(page, "New sandbox from golden").click()
        expect(page.get_by_label("Template", exact=True)).to_have_value("golden:default")
        page.keyboard.press("Escape")
        button(page, "Delete golden").click()
        submit(page, "Delete")
        assert server.snapshot_ids() == []


def test_the_page_does_not_wake_a_sandbox_that_traffic_would_wake(server):
    sandbox_id = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}).sandbox_id
    with console(server, at=f"sandboxes/{sandbox_id}") as page:
        for tab, text in (("Timeline", "Nothing listens yet"), ("Files", ".bashrc")):
            link(page, tab).click()
            for verb, stopped in (("Pause", "paused"), ("Suspend", "suspended")):
                expect(page.get_by_text(text)).to_be_visible()
                button(page, verb).click()
                expect(state(page)).to_have_text(stopped)
                expect(page.locator(".heading [aria-disabled=true]")).to_have_count(0)
                assert server.state(sandbox_id) == stopped
                button(page, "Wake").click()
                expect(page.locator(".heading [aria-disabled=true]")).to_have_count(0)


def test_a_double_click_does_not_reach_the_button_that_comes_under_the_pointer(server):
    policy = {"default": "allow", "deny": ["a.test", "b.test", "c.test"]}
    sandbox_id = server.api("POST /sandboxes", name="web", network=policy)["id"]
    with console(server, at=f"sandboxes/{sandbox_id}/network") as page:
        button(page, "Remove a.test").click()
        expect(button(page, "Remove a.test")).to_have_count(0)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        button(page, "Remove c.test").click()
        expect(notices(page)).to_contain_text("web: Removed c.test")
        assert server.api(f"GET /sandboxes/{sandbox_id}/network")["deny"] == ["b.test"]


def test_going_back_to_another_sandbox_closes_the_dialog(server):
    for name in ("first", "second"):
        server.api("POST /sandboxes", name=name)
    with console(server, at="sandboxes/first") as page:
        expect(button(page, "Change timeout")).to_be_visible()
        page.goto(f"{server.url}/console/#/sandboxes/second")
        expect(page.get_by_role("heading", level=1)).to_have_text("second")
        button(page, "Change timeout").click()
        expect(page.get_by_role("dialog")).to_be_visible()
        page.go_back()
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect(page.get_by_role("heading", name="first")).to_be_focused()


def test_a_rollback_that_is_tried_again_saves_the_work_done_meanwhile(server, sandbox):
    checkpoints = f"/sandboxes/{sandbox.sandbox_id}/checkpoints"
    server.api(f"POST {checkpoints}", name="clean")
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}") as page:
        page.route("**/rollback", lambda route: route.fulfill(status=503, json={"message": "Busy"}), times=1)
        button(card(page, "Checkpoints"), "Roll back to clean").click()
        button(page.get_by_role("dialog"), "Roll back").click()
        expect(page.get_by_text("Busy").locator("visible=true")).to_be_visible()
        sandbox.files.write("meanwhile", "kept")
        if not page.get_by_role("dialog").count():  # A slow try has closed it.
            button(page, "Back to the form").click()
        submit(page, "Roll back")
        expect(notices(page)).to_contain_text("Rolled back to clean")
    latest = server.api(f"GET {checkpoints}")["checkpoints"][-1]
    server.api(f"POST /sandboxes/{sandbox.sandbox_id}/rollback", checkpoint=latest["id"])
    assert sh(sandbox, "cat meanwhile") == "kept"
