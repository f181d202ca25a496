"""What deploy/ holds, before a real kube-apiserver."""

import json
import re
import tomllib

import pytest
import yaml

from tests.harness.cluster.cluster import CHART
from tests.harness.cluster.pod import CONTAINERFILE
from tests.harness.example import ROOT

KIND, EKS = ROOT / "deploy/kind", ROOT / "deploy/eks"


def render(hub, *options, check=True):
    command = ("helm", "template", "other", CHART, "--kube-version=1.34.0", f"--values={EKS}/values.yaml", *options)
    return hub.kubernetes.run(*command, check=check)


def accept(hub, text, *options):
    command = ("kubectl", "create", "--dry-run=server", "--validate=strict", "--filename=-", *options)
    return hub.kubernetes.run(*command, given=text).stderr


@pytest.mark.parametrize(
    "options",
    [
        [],
        [f"--values={KIND}/values.yaml"],
        [
            "--set=clusterTls.apiSecret=a,clusterTls.workerSecret=b,ingress.tlsSecret=c,image.pullSecrets={d}",
            "--set=networkPolicy.metricsFrom[0].namespaceSelector.matchLabels.name=e,serviceAccountAnnotations.f=g",
            "--set=api.tlsSecret=h,worker.updateStrategy=OnDelete",
        ],
    ],
    ids=["eks", "kind", "own secrets"],
)
def test_the_rendered_chart_is_accepted_without_a_warning(hub, options):
    assert accept(hub, render(hub, *options).stdout) == ""


def test_the_other_manifests_are_accepted_and_a_wrong_one_is_not(hub):
    for path in (KIND / "services.yaml", EKS / "storage-class.yaml"):
        assert accept(hub, path.read_text()) == ""
    with pytest.raises(AssertionError, match="unknown field"):
        accept(hub, render(hub).stdout.replace("readinessProbe", "readyProbe"))


def test_it_has_every_part_and_only_workers_are_privileged(hub):
    objects = {one["kind"]: one for one in yaml.safe_load_all(render(hub).stdout) if one}
    assert objects.keys() >= {"Deployment", "DaemonSet", "Job", "Ingress", "NetworkPolicy", "PodDisruptionBudget"}
    hosts = [rule["host"] for rule in objects["Ingress"]["spec"]["rules"]]
    assert hosts == ["sandboxes.example.com", "*.sandboxes.example.com"]
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    hub.kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}})
    warned = {kind: accept(hub, json.dumps(objects[kind]), "-n=strict") for kind in ("Deployment", "Job", "DaemonSet")}
    assert [kind for kind, warning in warned.items() if warning] == ["DaemonSet"]
    may = "kubectl auth can-i --as=system:serviceaccount:default:hullbox-worker"
    asked = ("get nodes", "update nodes", "get secrets")
    assert [hub.kubernetes.run(*f"{may} {one}".split(), check=False).returncode for one in asked] == [0, 1, 1]

    user = objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["securityContext"]["runAsUser"]
    assert re.search(r"useradd --uid (\d+) .* hullbox", CONTAINERFILE)[1] == str(user)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ("publicUrl=sandboxes.example.com", "publicUrl"),
        ("database.secret=", "secret"),
        ("api.replica=3", "replica"),
        ("settings.database_url=postgresql://a", "database_url"),
        ("clusterTls.apiSecret=a", "clusterTls.workerSecret"),
    ],
)
def test_a_wrong_value_is_named(hub, wrong, named):
    done = render(hub, f"--set={wrong}", check=False)
    assert (done.returncode, named in done.stderr) == (1, True), done.stderr


def test_settings_arrive_as_they_were_written(hub, tmp_path):
    given = {"audit_max_records": 20_000_000, "memory_overcommit": 1.25, "egress_proxy": "http://a:$(B)@c:1"}
    (tmp_path / "values").write_text(json.dumps({"settings": given | {"egress_deny": ["a.test", "10.0.0.0/8"]}}))
    objects = yaml.safe_load_all(render(hub, f"--values={tmp_path}/values", "--show-only=templates/worker.yaml").stdout)
    variables = {
        one["name"]: one.get("value") for one in next(objects)["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    assert [variables[f"HULLBOX_{name.upper()}"] for name in (*given, "egress_deny")] == [
        *("20000000", "1.25", "http://a:$$(B)@c:1"),
        "a.test,10.0.0.0/8",
    ]
