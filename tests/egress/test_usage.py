"""Reports of usage have the bytes and the time of a real sandbox."""

import csv
import json

from tests.harness.sealed.guest import Guest
from tests.harness.sealed.world import BANNER_PORT, B


def test_a_sandboxs_traffic_and_time_are_reported_while_it_runs_and_after_it_has_gone(server):
    guest = Guest(server, server.world, server.create(metadata={"job": "=usage"}))
    guest.allow(B)

    def report():
        rows = json.loads(server.cli("usage", "--group-by", "metadata.job", "--since", "1h", "--json").stdout)["rows"]
        (row,) = [row for row in rows if row["metadata"] == {"job": "=usage"}]
        return row

    # The test host greets, and then echoes. The connection stays open, so it has no outcome in the audit log yet.
    greet = f"exec 3<>/dev/tcp/{B}/{BANNER_PORT}; head -1 <&3"
    echo = "head -c 50000 /dev/zero >&3; head -c 50000 <&3 >/dev/null"
    banner = guest.sandbox.commands.run(f"{greet}; {echo}; sleep 600 >/dev/null 2>&1 &").stdout
    running = report()
    assert (running["egress_sent_bytes"], running["egress_received_bytes"]) == (50_000, 50_000 + len(banner))
    assert guest.audit(kind="outcome") == []

    size = server.native(guest.id)
    guest.sandbox.kill()
    table = server.cli("usage", "--group-by", "metadata.job", "--since", "1h", "--csv").stdout
    (ended,) = [row for row in csv.DictReader(table.splitlines()) if row["metadata.job"] == "'=usage"]
    assert (ended["egress_sent_bytes"], ended["sandboxes"]) == ("50000", "1")
    seconds = float(ended["vcpu_seconds"]) / size["vcpus"]
    assert seconds > running["vcpu_seconds"] / size["vcpus"] > 0
    assert round(float(ended["memory_mib_seconds"]) / size["memory_mib"], 3) == round(seconds, 3)
