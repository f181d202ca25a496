"""A file operation that the guest's kernel refuses is the client's error, and its reply has the cause."""

import pytest
from e2b import InvalidArgumentException

from tests.harness.work import sh


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/sys/x", "Permission denied"), ("/mnt/read-only/x", "Read-only file system"), ("/tmp/sleep", "Text file busy")],
)
def test_an_upload_that_is_refused_gets_a_400(server, sandbox, path, cause):
    sh(sandbox, "mkdir /mnt/read-only && mount -t tmpfs -o ro none /mnt/read-only && cp /bin/sleep /tmp", user="root")
    sandbox.commands.run("exec /tmp/sleep 600", background=True, timeout=0)
    sh(sandbox, "until pgrep -f '^/tmp/sleep'; do :; done")
    with pytest.raises(InvalidArgumentException, match=cause):
        sandbox.files.write(path, "text")
    route = f"/v1/sandboxes/{sandbox.sandbox_id}/files"
    reply = server.request("PUT", route, params={"path": path}, content=b"text")
    if cause == "Text file busy":  # The native route puts a new file in its place, and the program runs on.
        assert sh(sandbox, "pgrep -cf '^/tmp/sleep'; cat /tmp/sleep") == "1\ntext"
    else:
        assert (reply.status_code, cause in reply.json()["message"]) == (400, True)
