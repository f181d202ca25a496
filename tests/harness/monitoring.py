"""Reads the shipped alert rules and dashboard, parses scrapes, and runs a real Prometheus."""

import json
import re
import subprocess
from contextlib import contextmanager

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.example import ROOT
from tests.harness.waiting import PATIENCE_SECONDS, wait_until

ALERTS = ROOT / "deploy/monitoring/alerts.yml"
DASHBOARD = ROOT / "deploy/monitoring/dashboard.json"


def alert_rules():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    return group["rules"]


def dashboard_queries():
    """List the dashboard's queries, with its variables filled in as Grafana would."""
    queries = [target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    return [query.replace("$job", "hullbox").replace("$__rate_interval", "5m") for query in queries]


def samples_in(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def values_in(page):
    """Map each series to its value. A key is the name and the labels' values, without the worker's name."""
    return {
        (one.name, *(value for label, value in sorted(one.labels.items()) if label != "worker")): one.value
        for one in samples_in(page)
    }


class Prometheus:
    def __init__(self, http):
        self._http = http

    def query(self, expression):
        reply = self._http.get("/api/v1/query", params={"query": expression})
        assert reply.status_code == 200, (expression, reply.text)
        return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

    def alerts(self):
        """Name the alerts that are pending or firing."""
        return {alert["labels"]["alertname"] for alert in self._http.get("/api/v1/alerts").json()["data"]["alerts"]}


@contextmanager
def prometheus(config_file):
    """Run Prometheus on a free port of loopback, with its data beside its configuration."""
    log = config_file.with_name("log")
    options = [f"--config.file={config_file}", f"--storage.tsdb.path={config_file.with_name('data')}"]
    with log.open("w") as output:
        process = subprocess.Popen(["prometheus", "--web.listen-address=127.0.0.1:0", *options], stderr=output)
    try:
        wait_until(lambda: "Server is ready" in log.read_text() or process.poll() is not None, "Prometheus is up")
        assert process.poll() is None, log.read_text()
        address = re.search(r'"Listening on" address=(\S+)', log.read_text())[1]
        with httpx.Client(base_url=f"http://{address}", timeout=PATIENCE_SECONDS, trust_env=False) as http:
            yield Prometheus(http)
    finally:
        process.kill()
        process.wait()
