"""A whole server on PostgreSQL."""

import pytest

from tests.harness.conformance import NEED_OTHER_TEMPLATES, run_suite
from tests.harness.postgres import PASSWORD
from tests.harness.server import Server, hullbox
from tests.harness.waiting import wait_until
from tests.harness.work import sh


@pytest.fixture
def on_postgres(postgres, new_data_dir):
    server, url = Server(new_data_dir()), postgres.new_database()
    try:
        with server.start(database_url=url).as_default():
            yield server, url
    finally:
        server.stop()


def test_an_outage_gives_503_and_harms_nothing(on_postgres, postgres):
    server, url = on_postgres
    sandbox, resting = server.create(), server.create()
    resting.pause()
    command = sandbox.commands.run("until [ -e /tmp/go ]; do sleep 0.1; done; echo on", background=True, timeout=0)
    postgres.crash()
    for route in ("POST /sandboxes", f"DELETE /sandboxes/{sandbox.sandbox_id}"):
        assert server.api(route, 503)["code"] == "unavailable"
    postgres.start()
    wait_until(lambda: server.request("GET", "/v1/sandboxes").is_success, "it has connected again")
    sh(sandbox, "touch /tmp/go")
    assert command.wait().stdout == "on\n"
    assert "NUL" in server.request("GET", "/volumes/%00").text
    assert [role for role in ("worker", "gateway") if PASSWORD in str(server.child(role).environ())] == []
    assert ("Traceback" in server.log, PASSWORD in server.log, server.layout.database.exists()) == (False, False, False)
    server.stop()

    # Any other database would have the server delete every sandbox that it does not know.
    for other, cause in ((postgres.new_database(), "is empty"), ("", "is not there"), (url + "x", "does not exist")):
        assert cause in hullbox("serve", data_dir=server.layout.root, listen="localhost:0", database_url=other).stderr
    server.start(database_url=url)
    assert sh(resting.connect(), "echo back") == "back"
    server.kill_sandboxes()


@pytest.mark.manual
@pytest.mark.timeout(1800)
def test_the_pinned_client_passes(on_postgres):
    outcome = run_suite(on_postgres[0], "python-pinned", without=NEED_OTHER_TEMPLATES)
    assert (outcome.status, outcome.failed, "Traceback" in on_postgres[0].log) == (0, [], False), outcome.output
