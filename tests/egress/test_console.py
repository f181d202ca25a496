"""The console's Network tab, with real traffic."""

from playwright.sync_api import expect

from tests.harness.browser import button, card, console, fill_in, notices, review, row, submit, tab_to


def reaches(guest, *hosts):
    script = "".join(f"curl -so /dev/null http://{host}/ && echo {host}; " for host in hosts)
    return guest.sh(f"{script}true").split()


def test_allow_reaches_the_host_under_the_pointer_and_can_be_undone(server, new_guest):
    guest = new_guest()
    guest.allow("b.test")
    assert reaches(guest, "b.test", "a.test") == ["b.test"]
    with console(server, at=f"sandboxes/{guest.id}/network") as page:
        button(page, "Allow a.test").hover()
        assert reaches(guest, "e.test", "a-much-longer-name-than-the-others.e.test") == []
        expect(row(card(page, "Denied"), "a-much-longer")).to_be_visible()
        page.mouse.down()
        page.mouse.up()
        expect(notices(page)).to_contain_text("Allowed a.test.")
        assert reaches(guest, "a.test", "b.test", "e.test") == ["a.test", "b.test"]
        review(page, "network")

        guest.allow("a.test", "b.test", "other.test")  # Undoing keeps what someone else has changed since.
        tab_to(page, button(page, "Undo"))
        expect(notices(page)).to_contain_text("Undone")
        assert server.api(f"GET /sandboxes/{guest.id}/network")["allow"] == ["b.test", "other.test"]
        assert reaches(guest, "a.test") == []

        button(page, "Suggest an allowlist").click()
        fill_in(page, {"e.test": True})
        review(page, "suggestion")
        submit(page, "Use this allowlist")
        assert reaches(guest, "a.test", "b.test", "e.test") == ["b.test", "e.test"]
        button(page, "Remove b.test").click()
        expect(notices(page)).to_contain_text("Removed b.test from the allowlist.")

        entry = page.get_by_label("Host or address")
        entry.fill("not/a/host")
        entry.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not/a/host")
        expect(entry).to_have_value("not/a/host")
        entry.fill("e.test")
        button(page, "Add to deny list").click()
        expect(page.get_by_role("list", name="Deny list")).to_contain_text("e.test")
        assert reaches(guest, "a.test", "b.test", "e.test") == []
