"""Starts work in a sandbox that can carry on only if the sandbox's memory stays intact."""

import re
import secrets
import time

from e2b import PtySize

from tests.harness.waiting import PATIENCE_SECONDS, wait_until

# A listening server that counts its visits, and holds a word that is in no file.
_COUNTER = r"""
use IO::Socket::INET; my $listener = IO::Socket::INET->new(LocalPort => 8000, Listen => 8) or die; fork and exit;
close STDOUT; close STDERR;
while (my $client = $listener->accept) {
    while (<$client>) { last if /^\r?$/ }
    print $client "HTTP/1.0 200 OK\r\n\r\n$ENV{WORD} " . ++$visits; close $client }
"""


def sh(sandbox, script, **options):
    patient = {"timeout": PATIENCE_SECONDS, "request_timeout": PATIENCE_SECONDS}
    return sandbox.commands.run(script, **patient, **options).stdout.strip()


def visit(server, sandbox_id, **headers):
    routing = {"E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": "8000"}
    return server.request("GET", "/", key=None, headers=routing | headers)


def start_counter(sandbox):
    """Returns its word."""
    word = secrets.token_hex(4)
    sh(sandbox, 'perl -e "$CODE"', envs={"CODE": _COUNTER, "WORD": word})
    return word


def assert_tls_ports_work(server):
    sandbox = server.create(network={"httpsPorts": [8000, 8443]})
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout key -out crt"
    sh(sandbox, f"{make}; echo secure >page; setsid -f openssl s_server -WWW -accept 8443 -key key -cert crt &>log")
    routing = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8443"}
    wait_until(lambda: server.request("GET", "/page", key=None, headers=routing).text == "secure\n", "it answers", 60)
    sh(sandbox, "setsid -f python -m http.server 8000 &>log; until curl -so /dev/null localhost:8000; do :; done")
    assert "does not speak TLS" in visit(server, sandbox.sandbox_id).text


class Work:
    """A process's memory, a listening server, a terminal, and a write that has not reached the disk."""

    def __init__(self, server, sandbox):
        self._server = server
        self.word = start_counter(sandbox)
        # The kernel is told to keep written pages in memory for an hour.
        knobs = "vm.dirty_writeback_centisecs=0 vm.dirty_expire_centisecs=360000"
        sh(sandbox, f"sysctl -q {knobs}", user="root")
        terminal = sandbox.pty.create(PtySize(24, 80), timeout=0)
        self._terminal = terminal.pid
        sandbox.pty.send_stdin(terminal.pid, f"remembered={self.word}\n".encode())
        terminal.disconnect()
        self.write(sandbox, "first")

    def write(self, sandbox, text):
        """It also puts the clock wrong, so that a right one later shows that it was set."""
        sh(sandbox, "date -s '-1 hour'", user="root")
        sandbox.files.write("unsynced", text)

    def assert_goes_on(self, sandbox, *, visits, text):
        """It must be the first thing done with the sandbox since it woke or was forked."""
        before = time.time()
        clock, written, name = sh(sandbox, "echo $EPOCHREALTIME $(<unsynced) $E2B_SANDBOX_ID").split()
        assert before - 1 < float(clock) < time.time() + 1
        assert (written, name) == (text, sandbox.sandbox_id)
        assert visit(self._server, sandbox.sandbox_id).text == f"{self.word} {visits}"
        terminal = sandbox.pty.connect(self._terminal, timeout=PATIENCE_SECONDS)
        sandbox.pty.send_stdin(self._terminal, b"echo =$remembered=\n")
        shown = b""
        for _, _, data in terminal:
            if answer := re.search(rb"=(\w*)=\r", shown := shown + data):
                break
        terminal.disconnect()
        assert answer[1].decode() == self.word
