"""The list of sandboxes, and the form that creates one."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from playwright.sync_api import expect

from tests.harness.browser import (
    MARKUP,
    button,
    clipboard,
    console,
    fill_in,
    link,
    notices,
    review,
    row,
    submit,
    tab_to,
)
from tests.harness.server import parse_exports
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import PATIENCE_SECONDS, wait_until


def names(page):
    return page.locator("tbody a")


def test_the_code_of_the_empty_list_creates_a_sandbox(server):
    key = key_of_another_team(server, "newcomers")
    with console(server, key) as page:
        expect(page.get_by_role("heading", name="Sandboxes", exact=True)).to_be_focused()
        button(page, "Copy the commands").click()
        install, *exports = clipboard(page).splitlines()
        assert (install, key in page.content()) == ("pip install e2b", False)
        variables = {name: value for name, value in server.env.items() if name.startswith("E2B_")}
        assert parse_exports("\n".join(exports)) == variables | {"E2B_API_KEY": key}
        review(page, "first-sandbox")
        button(page, "JavaScript").click()
        expect(page.get_by_role("group", name="the program")).to_contain_text("await Sandbox.create()")
        button(page, "Python").click()
        button(page, "Copy the program").click()
        script = "\n".join([*exports, f"exec {sys.executable} -"])
        printed = subprocess.check_output(
            ["sh", "-c", script], input=clipboard(page), text=True, timeout=PATIENCE_SECONDS
        )
        assert printed.startswith("Linux")
        server.api(f"DELETE /sandboxes/{names(page).inner_text()}", key=key)


def test_the_form_creates_what_was_typed_and_keeps_it_after_an_error(server):
    values = {
        "Name": "typed",
        "Disk in MiB": "16384",
        "Timeout": "1H 30 min",
        "When it passes": "suspend",
        "Metadata": f"\r\n task = fix it \r\n\r\nnote={MARKUP}\r\n",
        "Environment variables": "GREETING=a=b\nforgotten",
        "Network": "deny",
        "Allowed hosts": "A.test, *.b.test\n",
        "Ports": "private",
    }
    with console(server) as page:
        tab_to(page, button(page, "New sandbox"))
        fill_in(page, values | {"vCPUs": "999"})
        button(page, "Create").click()
        expect(page.get_by_role("alert")).to_have_text("Environment variables: line 2 is not of the form NAME=VALUE.")
        review(page, "new-sandbox")
        fill_in(page, {"Environment variables": "GREETING=a=b"})
        button(page, "Create").click()
        expect(page.get_by_role("alert")).to_contain_text("the template allows")
        submit(page, "Create", {"vCPUs": ""})
        made = wait_until(lambda: server.api("GET /sandboxes")["sandboxes"], "it exists")[0]
        assert made["metadata"] == {"task": "fix it", "note": MARKUP}
        assert (made["name"], made["disk_mib"], made["on_timeout"]) == ("typed", 16384, "suspend")
        assert 5000 < made["timeout_remaining_seconds"] <= 5400
        policy = server.api("GET /sandboxes/typed/network")
        assert (policy["default"], policy["allow"]) == ("deny", ["a.test", "*.b.test"])

        script = "echo $GREETING >index.html; python -m http.server 8000"
        server.api("POST /sandboxes/typed/commands", command=script)
        page.goto(f"{server.url}/console/#/sandboxes/typed")
        with page.context.expect_page() as opened:
            button(page, "Open port 8000").click()  # It is private, so it is not a plain link.
        expect(opened.value.locator("body")).to_have_text("a=b")


def test_a_slow_create_gives_a_link_and_a_slow_failure_gives_the_form_back(server):
    held = []
    with console(server) as page:
        page.route("**/v1/sandboxes", lambda route: held.append(route))
        button(page, "New sandbox").click()
        submit(page, "Create", {"Name": "Not a name"})
        expect(notices(page)).to_contain_text("Creating the sandbox")
        link(page, "Templates").click()
        held.pop().continue_()
        button(page, "Back to the form").click()
        expect(page.get_by_label("Name", exact=True)).to_have_value("Not a name")
        submit(page, "Create", {"Name": "slow"})
        held.pop().continue_()
        expect(notices(page)).to_have_text("The sandbox slow is ready.")
        expect(page.get_by_role("heading", level=1)).to_have_text("Templates")
        link(page, "slow").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("slow")


def test_searching_sorting_and_acting_on_several(server):
    labels = {"web": {"customer": "Acme Corp"}, "worker": {"note": MARKUP}, "db": {}}
    ids = {name: server.api("POST /sandboxes", name=name, metadata=labels[name])["id"] for name in labels}
    server.api("POST /sandboxes/db/pause")
    with console(server) as page:
        expect(names(page)).to_have_text(["db", "worker", "web"])
        expect(row(page, "worker")).to_contain_text(f"note={MARKUP}")
        expect(row(page, "web").get_by_role("img", name="Memory is at")).to_be_visible()
        assert row(page, "web").locator("time").get_attribute("title").count(":") >= 2
        button(page, "Copy the id of web").click()
        assert clipboard(page) == ids["web"]
        for text, found in ((ids["db"][4:14], ["db"]), ("ORKE", ["worker"]), ("cme corp", ["web"]), ("%", [])):
            page.get_by_label("Search").fill(text)
            expect(names(page)).to_have_text(found)
        page.get_by_label("Search").clear()
        page.get_by_label("State", exact=True).select_option("paused")
        expect(names(page)).to_have_text(["db"])
        page.get_by_label("State", exact=True).select_option("")
        for order in (["db", "web", "worker"], ["worker", "web", "db"]):
            button(page, "Sandbox").click()
            expect(names(page)).to_have_text(order)

        page.get_by_label("Select all on this page").check()
        review(page, "sandboxes")
        button(page, "Pause").click()
        expect(notices(page)).to_contain_text("Paused 2 sandboxes.")
        assert [server.state(name) for name in labels] == ["paused"] * 3
        page.get_by_label("Select web").uncheck()
        page.route(f"**/{ids['db']}", lambda route: route.fulfill(status=500, json={"message": "It broke"}))
        button(page, "Delete").click()
        submit(page, "Delete")
        expect(notices(page)).to_contain_text("Deleted 1 sandbox. 1 failed: db: It broke")
        assert [server.state(name) for name in labels] == ["paused", "deleted", "paused"]


def test_rows_stay_under_the_pointer_while_sandboxes_come_and_go(server):
    for name in ("first", "second"):
        server.api("POST /sandboxes", name=name)
    with console(server) as page:
        link(page, "first").hover()
        server.api("POST /sandboxes", name="third")
        server.api("DELETE /sandboxes/second")
        expect(page.locator("tr.gone")).to_contain_text("second")
        expect(names(page)).to_have_text(["second", "first", "third"])
        page.mouse.move(0, 0)
        expect(names(page)).to_have_text(["third", "first"])


@contextmanager
def stored_copies(server, model_id, count):
    """Store copies of a sandbox's record, named `copy-1` and so on, for the time of the block."""
    with closing(sqlite3.connect(server.layout.database, timeout=PATIENCE_SECONDS)) as database:
        changed = {"id": "printf('icopy%016d', number)", "own_name": "'copy-' || number"}
        columns = [name for _, name, *_ in database.execute("PRAGMA table_info(sandboxes)")]
        values = ", ".join(changed.get(name, f'"{name}"') for name in columns)
        numbers = "WITH RECURSIVE numbers(number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM numbers LIMIT ?)"
        with database:
            insert = f"{numbers} INSERT INTO sandboxes SELECT {values} FROM sandboxes, numbers WHERE id = ?"
            database.execute(insert, [count, model_id])
        try:
            yield
        finally:
            with database:
                database.execute("DELETE FROM sandboxes WHERE id LIKE 'icopy0%'")


def test_ten_thousand_sandboxes_cost_the_browser_one_page(server):
    model = server.api("POST /sandboxes", name="a-model")
    server.api("POST /sandboxes/a-model/suspend")
    with stored_copies(server, model["id"], 9999), console(server) as page:
        fetched = []
        page.on("response", lambda reply: "/v1/sandboxes?" in reply.url and fetched.append(reply))
        expect(page.get_by_text("10,000 sandboxes")).to_be_visible()
        button(page, "Sandbox").click()
        expect(names(page).first).to_have_text("a-model")
        first_page = names(page).all_inner_texts()
        button(page, "Next").click()
        expect(names(page).first).not_to_have_text("a-model")
        assert len({*first_page, *names(page).all_inner_texts()}) == 100
        assert len(fetched[-1].json()["sandboxes"]) == 50
        assert page.locator("*").count() < 2000
        page.get_by_label("Search").fill("copy-7777")
        expect(names(page)).to_have_text(["copy-7777"])
