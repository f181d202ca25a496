"""The pages for templates, for what a team shares and for administration, with each role."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.harness.browser import MARKUP, button, card, clipboard, console, fill_in, link, review, row, submit
from tests.harness.receiver import receiving, signature
from tests.harness.teams import key_of_another_team

SHARED = ["Snapshots", "Volumes", "Credentials", "Webhooks", "Usage", "Pools and workers"]
ONLY_READING = re.compile("Copy .*|Download CSV|Show")


def downloaded_rows(page):
    with page.expect_download() as download:
        button(page, "Download CSV").click()
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def test_a_failed_builds_step_and_error_come_first(server):
    steps = [{"type": "run", "command": f"echo '{MARKUP}!'; exit 3"}]
    server.api("POST /templates/app/builds", template="base", memory_mib=512, steps=steps)
    with console(server, at="templates") as page:
        expect(row(page, "app")).to_contain_text("failed")
        review(page, "templates")
        link(page, "app").click()
        first = page.get_by_role("region").first
        expect(first).to_contain_text(re.compile(r"Step 1 failed.*exit 3.*exit status 3", re.DOTALL))
        expect(page.get_by_role("group", name="Build log")).to_contain_text(f"{MARKUP}!")
        review(page, "build")


def test_an_admin_manages_teams_and_keys_and_finds_that_in_the_action_log(server):
    with console(server, at="teams") as page:
        button(page, "New team").click()
        fill_in(page, {"Name": "laboratory", "vCPUs": "16", "Make new sandboxes' ports private": True})
        review(page, "new-team")
        submit(page, "Create")
        button(page, "Edit laboratory").click()
        submit(page, "Save", {"Sandboxes": "5"})
        expect(row(page, "laboratory")).to_contain_text(re.compile("0 of 5.*0 of 16"))
        assert server.api("GET /teams/laboratory")["private_ports"]
        review(page, "teams")

        link(page, "API keys").click()
        button(page, "New key").click()
        limits = {"Expires in": "90 Days 1h", "Only these templates": "base"}
        submit(page, "Create", {"Name": MARKUP, "Role": "viewer", "Team": "laboratory"} | limits)
        button(page, "Copy the key").click()
        secret = clipboard(page)
        review(page, "new-key")
        submit(page, "Done")
        made = server.api("GET /me", key=secret)["key"]
        assert (made["team"], made["role"], len(made["templates"])) == ("laboratory", "viewer", 1)
        expect(row(page, MARKUP)).to_contain_text("in 90 d")
        assert secret not in page.content()
        review(page, "keys")
        button(page, f"Edit {MARKUP}").click()
        submit(page, "Save", {"Role": "member"})
        assert server.api("GET /me", key=secret)["key"] == made | {"role": "member"}
        button(page, f"Revoke {MARKUP}").click()
        submit(page, "Revoke")
        server.api("GET /me", 401, key=secret)
        link(page, "Teams").click()
        button(page, "Delete laboratory").click()
        submit(page, "Delete")
        server.api("GET /teams/laboratory", 404)

        link(page, "Action log").click()
        expect(row(page, "key.revoke").first).to_contain_text(MARKUP)
        review(page, "actions")
        page.get_by_label("Target's name").fill("laboratory")
        page.keyboard.press("Enter")
        expect(page.locator("tbody td:first-child")).to_have_text(["team.delete", "team.update", "team.create"])
        assert [each["action"] for each in downloaded_rows(page)] == ["team.create", "team.update", "team.delete"]
        button(page, "Details of team.create").click()
        expect(page.get_by_role("dialog")).to_contain_text("details.quota.vcpus16")


def test_a_credential_is_added_changed_and_revoked_and_never_shown(server):
    with console(server, at="credentials") as page:
        button(page, "New credential").click()
        fill_in(page, {"Name": "weather", "Value": "first-secret", "Hosts": "api.test", "Sent as": "custom"})
        fill_in(page, {"Header": "X-Key", "Only these methods": "get, post", "At most this many requests": "100"})
        review(page, "new-credential")
        submit(page, "Create")
        made = server.api("GET /credentials/weather")
        assert (made["header"].lower(), made["methods"]) == ("x-key", ["GET", "POST"])
        assert made["rate_limit"] == {"requests": 100, "seconds": 60}
        button(page, "Edit weather").click()
        submit(page, "Save", {"Only under these paths": "/v1"})
        button(page, "Rotate weather").click()
        submit(page, "Save", {"Value": "second-secret"})
        changed = server.api("GET /credentials/weather")
        assert changed == made | {"paths": ["/v1"], "version": 2, "updated_at": changed["updated_at"]}
        assert "-secret" not in page.content()
        review(page, "credentials")
        button(page, "Revoke weather").click()
        submit(page, "Revoke")
        server.api("GET /credentials/weather", 404)


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


def test_webhooks_usage_and_the_overview_show_a_sandboxs_life(own_server, receiver):
    server = own_server.start(webhook_allow_private=f"127.0.0.1:{receiver.port}")
    key_of_another_team(server, "shop")
    as_team = {"Hullbox-Team": "shop"}
    with console(server, at="overview") as page:
        page.get_by_label("Team", exact=True).select_option("shop")
        expect(page.get_by_text("The team shop")).to_be_visible()
        link(page, "Webhooks").click()
        button(page, "New webhook").click()
        fill_in(page, {"Name": MARKUP, "URL": receiver.url, "Signing secret": "s", "paused": False})
        review(page, "new-webhook")
        submit(page, "Create")
        (webhook,) = server.request("GET", "/events/webhooks", headers=as_team).json()
        assert len(webhook["events"]) == 5
        assert webhook not in server.request("GET", "/events/webhooks").json()
        review(page, "webhooks")
        sandbox_id = server.api("POST /sandboxes", headers=as_team, metadata={"customer": MARKUP})["id"]
        try:
            link(page, MARKUP).click()
            expect(row(page, sandbox_id).first).to_contain_text("createdsuccess")
            posted = receiver.requests[0]
            assert posted.headers["e2b-signature"] == signature("s", posted.body)
            review(page, "webhook")
            button(page, "Edit").click()
            submit(page, "Save", {"Enabled": False})
            expect(page.locator(".heading .badge")).to_have_text("disabled")

            link(page, "Overview").click()
            for name in ("Running sandboxes is at 1.", "Starts is at 1 start.", "Start time is at median", "Free disk"):
                expect(page.get_by_role("img", name=name)).to_be_visible()
            expect(page.get_by_role("img", name="Host memory")).to_be_visible()
            review(page, "overview")
            link(page, "Pools and workers").click()
            expect(card(page, "Workers")).to_contain_text("ready")
            review(page, "capacity")
        finally:
            server.api(f"DELETE /sandboxes/{sandbox_id}", headers=as_team)

        link(page, "Usage").click()
        page.get_by_label("Group by").select_option("metadata")
        page.get_by_label("Its name").fill("customer")
        button(page, "Show").click()
        expect(row(page, MARKUP).get_by_role("cell").nth(5)).to_have_text("1")
        review(page, "usage")
        assert [each["sandboxes"] for each in downloaded_rows(page)] == ["1"]
        link(page, "Webhooks").click()
        button(page, f"Delete {MARKUP}").click()
        submit(page, "Delete")
        assert server.request("GET", "/events/webhooks", headers=as_team).json() == []


@pytest.mark.parametrize(
    ("rights", "sections", "tabs"),
    [
        ({"role": "viewer"}, ["Overview", "Sandboxes", "Templates", *SHARED], 4),
        ({"role": "member"}, ["Overview", "Sandboxes", "Templates", *SHARED], 8),
        ({"templates": ["base"]}, ["Sandboxes", "Templates"], 8),
    ],
    ids=["viewer", "member", "limited"],
)
def test_each_role_is_offered_only_what_it_may_use(server, sandbox, rights, sections, tabs):
    assert server.request("POST", "/volumes", json={"name": "shared"}).status_code == 201
    refused = []
    with console(server, server.api("POST /keys", **rights)["key"]) as page:
        page.on("response", lambda reply: reply.status >= 400 and refused.append(reply.url))

        def visit(target):
            target.click()
            expect(target).to_have_attribute("aria-current", "page")
            expect(page.get_by_text("Loading…")).to_have_count(0)
            expect(page.get_by_role("alert")).to_have_count(0)
            if rights.get("role") == "viewer":
                buttons = page.locator("main button:not(.sort)").all()
                offered = [each.get_attribute("aria-label") or each.inner_text() for each in buttons]
                assert [name for name in offered if not ONLY_READING.fullmatch(name)] == []

        link(page, sandbox.sandbox_id).click()
        expect(page.get_by_role("navigation", name="Sandbox", exact=True).get_by_role("link")).to_have_count(tabs)
        for name in ("Timeline", "Details", "Network", "Log"):
            visit(link(page, name))
        assert button(page, "Snapshot").count() == (rights.get("role") == "member")
        section_links = page.get_by_role("navigation", name="Sections").get_by_role("link")
        expect(section_links).to_have_text(sections)
        for section in section_links.all():
            visit(section)
        page.goto(f"{server.url}/console/#/keys")
        expect(page.get_by_text("This page needs an admin key.")).to_be_visible()
    assert refused == []
