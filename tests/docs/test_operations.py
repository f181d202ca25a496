"""An operator who follows the six steps of docs/operations.md gets what the page promises."""

import configparser
import re
import shlex
import string
from pathlib import Path

import pytest
import yaml
from e2b import RateLimitException, Sandbox, SandboxException

from hullbox.domain.keys import API_KEY
from tests.harness.example import ROOT, code_blocks, numbered_step, run_program
from tests.harness.monitoring import dashboard_queries, prometheus
from tests.harness.server import HULLBOX
from tests.harness.waiting import wait_until
from tests.harness.work import sh


class Operator:
    """Runs the page's commands. Its /etc and /mnt are in a directory of the test's, and it has no apt or systemd."""

    def __init__(self, server, directory):
        self.etc = directory / "etc"
        self._directory = directory
        self._variables = {
            "HULLBOX_DATA_DIR": str(server.layout.root),
            "HULLBOX_CONFIG": str(self.etc / "hullbox/hullbox.toml"),
        }
        for name in ("hullbox", "prometheus", "systemd/system"):
            (self.etc / name).mkdir(parents=True)

    def block(self, step, language):
        (block,) = [text for kind, text in code_blocks(numbered_step("operations", step)) if kind == language]
        return self._with_own_paths(block)

    def follow(self, step):
        """Run the step's commands, and return the output of each."""
        outputs = []
        for line in self.block(step, "sh").splitlines():
            command = line.removeprefix("sudo ")
            if started := re.match(r"systemctl start (\S+)", command):
                self._run_service(started[1])
            elif not command.startswith(("apt ", "systemctl ")):
                outputs.append(run_program(["bash", "-c", command], self._variables, ROOT))
        return outputs

    def _run_service(self, name):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read_string(self._with_own_paths((self.etc / f"systemd/system/{name}.service").read_text()))
        service = unit["Service"]
        assignments = shlex.split(service["Environment"]) + Path(service["EnvironmentFile"]).read_text().split()
        variables = dict(assignment.split("=", 1) for assignment in assignments)
        _, *arguments = shlex.split(string.Template(service["ExecStart"]).substitute(variables))
        run_program([HULLBOX, *arguments], self._variables | variables)

    def _with_own_paths(self, text):
        return re.sub(r"(?<![\w/])/(etc|mnt|var)/", rf"{self._directory}/\1/", text)


def test_a_new_server_gets_teams_roles_alerts_and_a_backup(own_server, tmp_path):
    server = own_server
    operator = Operator(server, tmp_path)
    settings_file = operator.etc / "hullbox/hullbox.toml"
    settings_file.write_text(operator.block(1, "toml").replace("localhost:9855", "127.0.0.1:0"))
    operator.follow(1)
    server.start(config=settings_file)

    operator.follow(2)
    alice, ci, assistant, dashboard, on_call = (API_KEY.search(output)[0] for output in operator.follow(3))
    with server.as_default():
        sandbox = Sandbox.create(api_key=assistant, timeout=3600)
        assert (sh(sandbox, "echo works"), bool(sandbox.traffic_access_token)) == ("works", True)
        with pytest.raises(RateLimitException, match="running_sandboxes is 1"):
            Sandbox.create(api_key=assistant)
        assert [one.sandbox_id for one in Sandbox.list(api_key=dashboard).next_items()] == [sandbox.sandbox_id]
        with pytest.raises(SandboxException, match="viewer"):
            Sandbox.kill(sandbox.sandbox_id, api_key=dashboard)
        assert [Sandbox.list(api_key=key).next_items() for key in (alice, ci)] == [[], []]
    teams = {team["name"] for team in server.api("GET /teams", key=on_call)["teams"]}
    assert teams >= {"default", "product", "research", "support"}  # Earlier tests may have left theirs.

    operator.follow(4)
    address = re.search(r"http://([\d.:]+)/metrics", server.log)[1]
    config = yaml.safe_load(operator.block(4, "yaml").replace("localhost:9855", address))
    config_file = operator.etc / "prometheus/prometheus.yml"
    config_file.write_text(yaml.safe_dump(config | {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}}))
    with prometheus(config_file) as monitor:
        wait_until(lambda: "HullboxBackupMissing" in monitor.alerts(), "the lack of a backup is noticed")
        operator.follow(5)
        wait_until(lambda: "HullboxBackupMissing" not in monitor.alerts(), "the backup is noticed")
        assert [query for query in dashboard_queries() if not monitor.query(query)] == []
        (share_in_use,) = monitor.query("hullbox_worker_vm_memory_bytes / hullbox_worker_promised_memory_bytes")
        (share_of_host,) = monitor.query("hullbox_worker_vm_cpu_seconds_total / hullbox_worker_cpu_seconds_total")
        assert (0.01 < share_in_use < 1, 0 < share_of_host < 1) == (True, True)

        failures = {"HullboxVmmDied", "HullboxProcessRestarted"}
        assert failures & monitor.alerts() == set()
        server.vmm(sandbox.sandbox_id).kill()
        server.child("gateway").kill()
        wait_until(lambda: failures <= monitor.alerts(), "both deaths are noticed")

    usage, refusals = operator.follow(6)
    assert re.search(r"^support\s", usage, re.MULTILINE), usage
    assert re.search(rf"dashboard.*sandbox\.delete.*{sandbox.sandbox_id}", refusals), refusals
    assert "Traceback" not in server.log
