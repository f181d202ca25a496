from playwright.sync_api import expect

from tests.harness.browser import console, photograph, tab_to
from tests.harness.work import sh


def test_a_denied_host_is_shown_and_can_be_allowed(server, guest):
    def reaches(host):
        return sh(guest.sandbox, f"curl -so /dev/null http://{host}/ && echo yes || true") == "yes"

    guest.allow("b.test")
    assert (reaches("b.test"), reaches("a.test")) == (True, False)
    with console(server) as page:
        page.get_by_role("link", name=guest.id).click()
        page.get_by_role("link", name="Network").click()
        expect(allow := page.get_by_role("button", name="Allow a.test", exact=True).first).to_be_visible()
        photograph(page, "network")
        tab_to(page, allow)
        expect(page.get_by_role("status")).to_contain_text("a.test is allowed now")
    assert (reaches("b.test"), reaches("a.test"), reaches("e.test")) == (True, True, False)
