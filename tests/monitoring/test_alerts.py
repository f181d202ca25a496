"""`promtool` accepts the alert rules, and each fires on the figures that it is meant for and on no others."""

import subprocess

import yaml

from tests.harness.monitoring import ALERTS, alert_rules

GIB = 2**30
DAY = 24 * 3600
# These are promtool's series, with one sample a minute. `a+bxN` starts at a, and rises by b at each of N steps.
STEADY = "0x120"
JUST_ROSE = "0x115 {}x5"
HEALTHY = {
    "ready": "1x120",
    'requests_total{route="/sandboxes", status="201"}': "0+100x120",
    'requests_total{route="/sandboxes", status="500"}': "0+1x120",
    'requests_total{route="(port)", status="500"}': "0+1000x120",
    'sandboxes_lost_total{result="deleted"}': STEADY,
    'builds_total{result="failed"}': "0+1x120",
    'builds_total{result="ready"}': "0+1x120",
    'pool_takes_total{result="miss"}': "0+5x120",
    'pool_takes_total{result="hit"}': "0+10x120",
    "egress_denials_total": "0+10x120",
    "webhook_events_dropped_total": STEADY,
    'certificate_expiry_timestamp_seconds{certificate="server"}': f"{15 * DAY}x120",
    "last_backup_timestamp_seconds": f"{-DAY + 7200}x120",
    "worker_up": "1x120",
    'worker_process_restarts_total{process="gateway"}': "1x120",
    'worker_vm_failures_total{cause="vmm_died"}': "1x120",
    'worker_vm_failures_total{cause="hung"}': JUST_ROSE.format(2),
    'worker_vm_failures_total{cause="shut_down"}': "0+1x120",
    "worker_available_memory_bytes": f"{3 * GIB}x120",
    "worker_min_free_memory_bytes": f"{GIB}x120",
    "worker_free_disk_bytes": f"{4 * GIB}x120",
    "worker_min_free_disk_bytes": f"{GIB}x120",
    "worker_cpu_seconds_total": "0+200x120",
    "worker_cpus": "4x120",
    "worker_promised_memory_bytes": f"{8 * GIB}x120",
    "worker_memory_limit_bytes": f"{10 * GIB}x120",
    "worker_vms": "80x120",
    "worker_vm_limit": "100x120",
}
FAULTS = [
    ("HullboxDown", "ready", "1x100 0x20"),
    ("HullboxDown", "ready", "1x100 stale"),
    ("HullboxRequestsFailing", 'requests_total{route="/sandboxes", status="500"}', "0+10x120"),
    ("HullboxWorkerDown", "worker_up", "1x118 0x2"),
    ("HullboxSandboxesLost", 'sandboxes_lost_total{result="deleted"}', JUST_ROSE.format(1)),
    ("HullboxProcessRestarted", 'worker_process_restarts_total{process="gateway"}', JUST_ROSE.format(1)),
    ("HullboxVmmDied", 'worker_vm_failures_total{cause="vmm_died"}', JUST_ROSE.format(1)),
    ("HullboxGuestsFailing", 'worker_vm_failures_total{cause="hung"}', JUST_ROSE.format(3)),
    ("HullboxMemoryLow", "worker_available_memory_bytes", f"{GIB}x120"),
    ("HullboxDiskLow", "worker_free_disk_bytes", f"{2 * GIB}x120"),
    ("HullboxCpuBusy", "worker_cpu_seconds_total", "0+230x120"),
    ("HullboxNearlyFull", "worker_promised_memory_bytes", f"{10 * GIB}x120"),
    ("HullboxNearlyFull", "worker_vms", "95x120"),
    ("HullboxBuildsFailing", 'builds_total{result="ready"}', STEADY),
    ("HullboxPoolsEmpty", 'pool_takes_total{result="miss"}', "0+20x120"),
    ("HullboxEgressDenied", "egress_denials_total", "0+40x120"),
    ("HullboxWebhookEventsDropped", "webhook_events_dropped_total", JUST_ROSE.format(1)),
    ("HullboxCertificateExpiring", 'certificate_expiry_timestamp_seconds{certificate="server"}', f"{13 * DAY}x120"),
    ("HullboxBackupMissing", "last_backup_timestamp_seconds", f"{-2 * DAY}x120"),
]


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def case(figures, alerts):
    """Describe two replicas that report these figures for two hours, after which exactly these alerts fire."""
    series = []
    for selector, values in figures.items():
        name, _, labels = selector.removesuffix("}").partition("{")
        worker = 'worker="w", ' if name.startswith("worker_") else ""
        for replica in "ab":
            full_name = f'hullbox_{name}{{job="hullbox", instance="{replica}", {worker}{labels}}}'
            series.append({"series": full_name, "values": values})
    expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "2h", "exp_samples": expected}
    return {"name": " ".join(alerts), "interval": "1m", "input_series": series, "promql_expr_test": [check]}


def test_promtool_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", ALERTS)


def test_each_fault_raises_its_alert_once_and_no_other(tmp_path):
    assert {alert for alert, _, _ in FAULTS} == {rule["alert"] for rule in alert_rules()}
    cases = [case(HEALTHY | {name: values}, [alert]) for alert, name, values in FAULTS]
    cases.append(case(HEALTHY, []))
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool("test", "rules", tmp_path / "cases.yml")
