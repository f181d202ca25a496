"""The receiver in docs/events.md accepts what the server's sender signs, and nothing else."""

import os
import re
import subprocess
import sys
from datetime import timedelta

import uvloop

from hullbox.config.settings import Settings
from hullbox.domain.events.lifecycle import EventType, event_for_delete
from hullbox.domain.events.webhook import Delivery, Webhook
from hullbox.domain.sandboxes.sandbox import EndReason
from hullbox.server.webhooks import E2bWebhookSender
from tests.harness.example import ROOT
from tests.harness.records import NOW, a_sandbox

SECRET = "a-long-random-secret"


def test_the_example_bills_a_signed_event_once():
    page = (ROOT / "docs/events.md").read_text()
    (code,) = re.findall(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    event = event_for_delete(a_sandbox(metadata={"a": "é"}), EndReason.KILLED, NOW + timedelta(seconds=1.5))
    sender = E2bWebhookSender(Settings(webhook_allow_private="127.0.0.1"), own_port=0)

    async def statuses(url):
        delivery = Delivery(Webhook("w", "t", "billing", url, (EventType.DELETED,), True, b"", NOW), event, 1, 0)
        return [(await sender.send(delivery, "attempt", secret)).status for secret in ("wrong", SECRET, SECRET)]

    variables = os.environ | {"WEBHOOK_SECRET": SECRET, "PORT": "0"}
    with subprocess.Popen([sys.executable, "-c", code], env=variables, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            url = receiver.stdout.readline().split()[-1]
            assert uvloop.run(statuses(url)) == [401, 204, 204]
        finally:
            receiver.kill()
        assert receiver.stdout.read() == f"{event.sandbox_id} ran for 1.5 s\n"
