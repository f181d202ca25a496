"""The metrics follow what happens, and are those that the manual, the alert rules and the dashboard name."""

import re
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from hullbox.api.monitoring.app import Monitoring
from hullbox.domain.events.lifecycle import EventType
from hullbox.engine.webhooks.service import WebhookRequest
from hullbox.host import certificates
from tests.harness.asynchronous import entered
from tests.harness.example import ROOT
from tests.harness.in_memory.installation import TEAM
from tests.harness.monitoring import alert_rules, dashboard_queries, samples_in, values_in

NAME = re.compile(r"hullbox_\w+")
AUTHORITY = certificates.new_authority(None)


@pytest.fixture
def served():
    return {"server": AUTHORITY}


@pytest.fixture
def scrape(installation, runner, served):
    def expiries():
        return {name: certificates.expiry_of(pem) for name, pem in served.items()}

    monitoring = Monitoring(installation.engine, expiries)
    monitoring.observe("POST", "/sandboxes", 201, 0.1)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(monitoring.app), base_url="http://hullbox.test")

    async def scrape():
        return (await client.get("/metrics")).raise_for_status().text

    with entered(runner, client):
        yield scrape


async def test_every_metric_and_label_that_the_rules_and_the_dashboard_name_exists(installation, scrape):
    await installation.create()
    labels_by_name = {one.name: {"job", *one.labels} for one in samples_in(await scrape())}
    for query in [*(rule["expr"] for rule in alert_rules()), *dashboard_queries()]:
        names = set(NAME.findall(query))
        assert names, query
        assert names <= labels_by_name.keys(), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r" by \((.*?)\)", query)))
        matched = re.findall(r'(\w+)(?:=|=~|!~)"', query)
        assert {*grouped, *matched} <= {label for name in names for label in labels_by_name[name]}, query


async def test_the_manual_lists_every_metric_and_every_alert(installation, scrape):
    await installation.create()
    page = (ROOT / "docs/monitoring.md").read_text()
    names = {re.sub("_(bucket|sum|count)$", "", one.name) for one in samples_in(await scrape())}
    assert set(NAME.findall(page)) == {name for name in names if NAME.match(name) and not name.endswith("_created")}
    assert re.findall(r"^\| `(Hullbox\w+)`", page, re.MULTILINE) == [rule["alert"] for rule in alert_rules()]


async def test_denials_losses_and_failed_webhooks_are_counted_without_new_series(installation, clock, scrape):
    url = "https://hook.test/"
    await installation.engine.webhooks.create(TEAM, WebhookRequest("name", url, (EventType.DELETED,), "a secret"))
    installation.receivers.statuses[url] = 500
    await installation.create()
    lost = await installation.create()
    before = values_in(await scrape())

    for number in range(20):
        installation.gateway.record(lost, "dns", "deny", f"host-{number}.test")
    installation.gateway.record(lost, "connection", "allow", "allowed.test")
    await clock.advance(1)
    installation.worker.lose(lost.id)
    await clock.advance(100)

    after = values_in(await scrape())
    assert after.keys() == before.keys()
    assert {
        key: after[key]
        for key in after
        if key[0].endswith("_total") and after[key] != before[key] and NAME.match(key[0])
    } == {
        ("hullbox_egress_denials_total", "dns"): 20,
        ("hullbox_sandboxes_lost_total", "deleted"): 1,
        ("hullbox_webhook_attempts_total", "status"): 4,
        ("hullbox_webhook_events_dropped_total",): 1,
    }


async def test_a_failed_build_is_counted_with_its_time(admin, clock, scrape):
    await admin.expect(
        202, "POST /v1/templates/app/builds", json={"template": "base", "steps": [{"type": "run", "command": "x"}]}
    )
    await clock.advance(700)
    values = values_in(await scrape())
    assert [values["hullbox_builds_total", result] for result in ("ready", "failed")] == [0, 1]
    assert values["hullbox_build_seconds_count", "failed"] == 1


async def test_the_expiry_is_that_of_the_certificate_in_use(served, scrape):
    served["server"] = certificates.issue_for(AUTHORITY, ["a.test"], timedelta(days=3))
    expiry = values_in(await scrape())["hullbox_certificate_expiry_timestamp_seconds", "server"]
    assert round((datetime.fromtimestamp(expiry, UTC) - datetime.now(UTC)) / timedelta(days=1)) == 2  # It is backdated.


async def test_a_certificate_that_only_openssl_can_read_costs_no_other_metric(served, scrape):
    served["cluster"] = AUTHORITY
    served["server"] = AUTHORITY.replace(" CERTIFICATE-", " TRUSTED CERTIFICATE-")
    values = values_in(await scrape())
    assert [key[1] for key in values if key[0] == "hullbox_certificate_expiry_timestamp_seconds"] == ["cluster"]


async def test_a_scrape_leaves_out_what_a_dead_worker_cannot_tell(installation, clock, scrape):
    await installation.create()
    installation.worker.kill()
    await clock.settle()
    values = values_in(await scrape())
    assert (values["hullbox_ready",], values["hullbox_sandboxes", "running", "default"]) == (0, 1)
    assert [key for key in values if key[0].startswith("hullbox_worker")] == []
    installation.worker.start()
