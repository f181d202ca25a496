"""The file browser, for a sandbox and for a volume."""

import time

from playwright.sync_api import expect

from tests.harness.browser import MARKUP, button, card, console, link, review, row, submit, tab_to
from tests.harness.waiting import wait_until
from tests.harness.work import sh


def choose(page, contents):
    files = [{"name": name, "mimeType": "text/html", "buffer": content} for name, content in contents.items()]
    expect(button(page, "Upload")).to_be_visible()
    page.locator("input[type=file]").set_input_files(files)


def upload_of(page, name):
    return card(page, "Uploads").get_by_role("listitem").filter(has=page.get_by_text(name, exact=True))


def test_each_upload_has_its_own_result_and_none_replaces_a_file_unasked(server, sandbox):
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}/files") as page:
        expect(link(page, ".bashrc")).to_be_visible()
        sh(sandbox, "echo old >kept; mkdir directory")  # The page has not seen these.
        choose(page, {"kept": b"new", MARKUP: MARKUP.encode()})
        expect(page.get_by_role("dialog")).to_contain_text("Replace this file?kept")
        submit(page, "Skip it")
        expect(upload_of(page, "kept")).to_contain_text("skipped")
        expect(upload_of(page, MARKUP)).to_contain_text("uploaded")
        assert sh(sandbox, "cat kept") == "old"

        choose(page, {"directory": b"cannot", "kept": b"new", "last": b"sent", "raced": b"mine"})
        expect(page.get_by_role("dialog")).to_contain_text("Replace these 2 files?")
        sh(sandbox, "echo theirs >raced")
        submit(page, "Replace")
        for name, result in {"directory": "failed", "kept": "uploaded", "last": "uploaded", "raced": "exists"}.items():
            expect(upload_of(page, name)).to_contain_text(result)
        assert sh(sandbox, "cat kept last raced") == "newsenttheirs"
        expect(link(page, "last")).to_be_visible()
        review(page, "files")

        with page.expect_download() as download:
            tab_to(page, button(page, "Download last"))
        assert download.value.path().read_text() == "sent"
        button(page, "Delete last").click()
        submit(page, "Delete")
        assert not sandbox.files.exists("last")
        sh(sandbox, r"touch 'twin?' $'twin\xff'")
        button(page, "Refresh").click()
        expect(row(page, "twin?")).to_contain_text("Several files show as this name")
        tab_to(page, link(page, MARKUP))
        expect(page.get_by_role("group", name="Content")).to_have_text(MARKUP)
        review(page, "file")


def test_an_interrupted_upload_shows_its_progress_and_leaves_the_old_file(server, sandbox):
    sh(sandbox, "mkdir data; echo old >data/report; chmod 640 data/report")
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}/files/data") as page:
        expect(link(page, "report")).to_be_visible()
        network = page.context.new_cdp_session(page)
        slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 2**18}
        network.send("Network.enable")
        network.send("Network.emulateNetworkConditions", slow)
        choose(page, {"report": b"x" * 2**24})
        submit(page, "Replace")
        progress = page.get_by_role("progressbar", name="Upload of report")
        wait_until(lambda: progress.evaluate("bar => bar.value") > 2**19, "a part has been sent")
        link(page, "Details").click()  # The upload goes on meanwhile.
        link(page, "Files").click()
        button(page, "Cancel report").click()
        expect(upload_of(page, "report")).to_contain_text("cancelled")

    def has_failed():
        entries = server.api(f"GET /sandboxes/{sandbox.sandbox_id}/timeline", params={"kind": "file"})["entries"]
        return any(entry["action"] == "write" for entry in entries)

    wait_until(has_failed, "the server has noticed")
    assert sh(sandbox, "cat data/report; stat -c %a data/report") == "old\n640"
    wait_until(lambda: sh(sandbox, "ls -A data") == "report", "nothing is left of the upload")


def test_a_volume_is_created_filled_and_deleted(server):
    with console(server, at="volumes") as page:
        button(page, "New volume").click()
        submit(page, "Create", {"Name": "shared"})
        expect(row(page, "shared")).to_be_visible()
        review(page, "volumes")
        link(page, "shared").click()
        choose(page, {"notes": b"first"})
        expect(link(page, "notes")).to_be_visible()
        choose(page, {"notes": b"second"})
        submit(page, "Replace")
        expect(row(page, "notes")).to_contain_text("6 B")
        review(page, "volume")
        link(page, "notes").click()
        expect(page.get_by_role("group", name="Content")).to_have_text("second")
        link(page, "Volumes").click()
        button(page, "Delete shared").click()
        submit(page, "Delete")
        assert server.request("GET", "/volumes").json() == []


def test_coming_back_to_the_browser_tab_adds_nothing_to_the_timeline(server, sandbox):
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}/files") as page:
        expect(link(page, ".bashrc")).to_be_visible()
        for _ in range(3):
            with page.expect_request_finished(lambda request: request.url.endswith(sandbox.sandbox_id)):
                page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        link(page, "Timeline").click()
        sandbox.files.write("last", "")
        expect(card(page, "Timeline").locator("summary code")).to_have_text(["last", "."])


def test_the_focus_stays_in_the_list_when_a_file_is_deleted_by_keyboard(server, sandbox):
    sandbox.files.write("unwanted", "")
    with console(server, at=f"sandboxes/{sandbox.sandbox_id}/files") as page:
        expect(link(page, "unwanted")).to_be_visible()
        # With the clock stopped, the dialog stays until the row has gone, however slow the guest is.
        page.clock.pause_at(time.time() + 3600)
        tab_to(page, button(page, "Delete unwanted"))
        tab_to(page, button(page.get_by_role("dialog"), "Delete"))
        expect(page.get_by_role("group", name="Directory")).to_be_focused()
