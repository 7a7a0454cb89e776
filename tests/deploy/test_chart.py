"""The Helm chart: a real API server takes it, and what it stored then runs as processes."""

import json
import os
import signal
from contextlib import ExitStack

import pytest
import yaml

from fiscalstream import Client, simulator
from tests.deploy.containers import require
from tests.deploy.kubernetes import CHART, Cluster, Pod, helm
from tests.support.processes import free_port
from tests.support.stack import Stack, eventually

LEAST = {
    "image": "fiscalstream:1",
    "settings": {"KAFKA_BOOTSTRAP": "kafka:9092"},
    "ingress": {"secret": "apps"},
    "worker": {"secret": "api"},
    "archive": {"url": "s3://files"},
}
CORE, APPS, BATCH = (f"/{group}/v1/namespaces/fiscal" for group in ("api", "apis/apps", "apis/batch"))
SERVICES = ("ingress", "worker", "archiver")
MONITORING = "monitoring.coreos.com"
SECRET, API_TOKEN = "chart-app-secret", "chart-api-token"


@pytest.fixture(scope="module")
async def topic_prefix(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("chart"), kafka) as stack:  # which deletes the topics afterwards
        yield stack.variables["TOPIC_PREFIX"]


@pytest.fixture(scope="module")
def values(kafka, topic_prefix):
    settings = {"KAFKA_BOOTSTRAP": kafka, "TOPIC_PREFIX": topic_prefix, "PARTITIONS": 2}
    return LEAST | {
        "settings": settings | {"REPLICATION_FACTOR": None, "SPOOL_MIB": 1_000_000},
        "archive": {"url": "file:///archive", "claim": "files"},
        "archiver": {"settings": {"ARCHIVE_HOSTS": "localhost"}},
        "backup": {"url": "file:///backup/daily", "claim": "backups"},
        "webhooks": {"host": "hooks.example.com", "tlsSecret": "hooks"},
        "monitoring": {"podMonitors": True, "rules": True, "dashboard": True, "labels": {"release": "prometheus"}},
    }


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory, values):
    """With the chart installed as `fs`, in a namespace that admits only restricted pods."""
    with Cluster(tmp_path_factory.mktemp("cluster")).running() as cluster:
        await eventually(cluster.is_ready, every=0.5)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create("/api/v1/namespaces", {"metadata": {"name": "fiscal", "labels": labels}})
        for kind in ("PodMonitor", "PrometheusRule"):  # stand-ins for the Prometheus Operator's, with no schema
            plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
            spec = {"group": MONITORING, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
            definition = {"metadata": {"name": f"{plural}.{MONITORING}"}, "spec": spec | {"versions": [version]}}
            cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        await eventually(lambda: cluster.knows("PodMonitor", "PrometheusRule"))
        cluster.helm("install", "fs", CHART, "--namespace=fiscal", values=values)
        yield cluster


def stored(cluster, path):
    return {item["metadata"]["name"]: item for item in cluster.request("GET", path).json()["items"]}


@pytest.fixture(scope="module")
def drains(cluster, values):
    """The Jobs of an upgrade from two ingresses to one."""
    for name in ("data-fs-ingress-0", "data-fs-ingress-1", "data-fs-worker-1", "data-other-fs-ingress-2"):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        cluster.create(f"{CORE}/persistentvolumeclaims", {"metadata": {"name": name}, "spec": spec})
    fewer = values | {"ingress": values["ingress"] | {"replicas": 1}}
    # A real upgrade would wait for the Jobs, and nothing here runs them.
    done = cluster.helm("upgrade", "fs", CHART, "--namespace=fiscal", "--dry-run=server", "--output=json", values=fewer)
    hooks = json.loads(done.stdout)["hooks"]
    assert all("post-upgrade" in hook["events"] for hook in hooks)
    return [cluster.create(f"{BATCH}/jobs", yaml.safe_load(hook["manifest"])) for hook in hooks]


@pytest.fixture(scope="module")
def templates(cluster, drains):
    """Each kind of pod, as the API server stored it."""
    owners = stored(cluster, f"{APPS}/statefulsets") | {"fs-drain": drains[0]}
    owners["fs-backup"] = stored(cluster, f"{BATCH}/cronjobs")["fs-backup"]["spec"]["jobTemplate"]
    return {name.removeprefix("fs-"): owner["spec"]["template"] for name, owner in owners.items()}


def test_every_pod_is_admitted_as_restricted(cluster, templates):
    for name, template in templates.items():
        own = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}] * (name in SERVICES)
        spec = template["spec"] | {"volumes": template["spec"]["volumes"] + own}
        cluster.create(f"{CORE}/pods", {"metadata": {"name": name}, "spec": spec}, dryRun="All")
    as_root = {"metadata": {"name": "root"}, "spec": spec | {"securityContext": {}}}
    assert cluster.request("POST", f"{CORE}/pods", as_root, dryRun="All").status_code == 403


def test_services_budgets_and_monitors_select_their_own_pods_and_no_others(cluster, templates):
    def selected(labels):
        return [name for name, one in templates.items() if labels.items() <= one["metadata"]["labels"].items()]

    services = stored(cluster, f"{CORE}/services")
    budgets = stored(cluster, "/apis/policy/v1/namespaces/fiscal/poddisruptionbudgets")
    monitors = stored(cluster, f"/apis/{MONITORING}/v1/namespaces/fiscal/podmonitors")
    for role in SERVICES:
        front, pods, budget = (services[f"fs-{role}"], services[f"fs-{role}-pods"], budgets[f"fs-{role}"])
        selectors = [service["spec"]["selector"] for service in (front, pods)]
        selectors += [one["spec"]["selector"]["matchLabels"] for one in (budget, monitors[f"fs-{role}"])]
        assert list(map(selected, selectors)) == [[role]] * 4
        assert [service["spec"].get("publishNotReadyAddresses") for service in (front, pods)] == [None, True]
        assert budget["spec"]["maxUnavailable"] == 1


def test_pods_start_together_and_are_replaced_in_turn_and_no_spool_is_deleted(cluster, drains):
    sets = {name: one["spec"] for name, one in stored(cluster, f"{APPS}/statefulsets").items()}
    for spec in sets.values():
        assert (spec["podManagementPolicy"], spec["updateStrategy"]["type"]) == ("Parallel", "RollingUpdate")
    assert set(sets["fs-ingress"]["persistentVolumeClaimRetentionPolicy"].values()) == {"Retain"}
    assert [job["metadata"]["name"] for job in drains] == ["fs-drain-1"]


def test_only_webhooks_are_exposed_and_the_alert_rules_are_those_of_the_file(cluster):
    (rule,) = stored(cluster, "/apis/networking.k8s.io/v1/namespaces/fiscal/ingresses")["fs-webhooks"]["spec"]["rules"]
    routes = [(one["path"], one["backend"]["service"]["name"]) for one in rule["http"]["paths"]]
    assert routes == [("/webhooks/", "fs-ingress")]
    alerts = stored(cluster, f"/apis/{MONITORING}/v1/namespaces/fiscal/prometheusrules")["fs-alerts"]
    assert alerts["spec"] == yaml.safe_load((CHART / "alerts.yml").read_text())
    assert alerts["metadata"]["labels"]["release"] == "prometheus"


def test_the_dashboard_is_that_of_the_file_and_has_the_label_that_grafana_looks_for(cluster):
    dashboard = stored(cluster, f"{CORE}/configmaps")["fs-dashboard"]
    assert dashboard["data"] == {"fiscalstream.json": (CHART / "dashboard.json").read_text()}
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"image": ""}, "set image"),
        ({"settings": {}}, "set settings.KAFKA_BOOTSTRAP"),
        ({"worker": {}}, "set worker.secret"),
        ({"ingress": {"secret": "apps", "settings": {"APPS__SHOP__SECRET": "hunter2"}}}, "is a secret"),
        ({"backup": {"url": "file:///backup"}}, "set backup.claim"),
        ({"archive": {}}, "set archive.url"),
        ({"archive": {"url": "file:///archive"}}, "set archive.claim"),
    ],
)
def test_a_mistake_in_the_values_is_named(tmp_path, changes, words):
    done = helm(tmp_path, "template", "fs", CHART, values=LEAST | changes)
    assert words in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_the_least_values_need_no_operator_and_a_drain_can_be_asked_for(tmp_path):
    done = helm(tmp_path, "template", "fs", CHART, "--set=ingress.drain={0,2},ipv6=true", values=LEAST)
    kinds = [one["kind"] for one in yaml.safe_load_all(done.stdout) if one]
    assert (set(kinds), kinds.count("Job")) == ({"Service", "PodDisruptionBudget", "StatefulSet", "Job"}, 1)
    assert "claimName: data-fs-ingress-2" in done.stdout
    assert "http://[$(POD_IP)]:6066" in done.stdout


def test_the_mask_reaches_the_ingresses_and_the_jobs_that_drain_their_spools(tmp_path):
    given = "--set=settings.MASK_EMAIL_ADDRESSES=true,ingress.drain={2}"
    rendered = filter(None, yaml.safe_load_all(helm(tmp_path, "template", "fs", CHART, given, values=LEAST).stdout))
    pods = {one["metadata"]["name"]: one["spec"]["template"] for one in rendered if "template" in one["spec"]}
    for name in ("fs-ingress", "fs-drain-2"):
        variables = pods[name]["spec"]["containers"][0]["env"]
        assert {"name": "FISCALSTREAM_MASK_EMAIL_ADDRESSES", "value": "true"} in variables


async def test_its_pods_carry_a_day_from_a_removed_ingress_to_any_worker_and_a_backup(templates, tmp_path):
    require("flock")
    names = ("apps", "api", "backups", "files", "data-fs-ingress-1", "data-0", "data-1", "data-2")
    volumes = {name: tmp_path / name for name in names}
    for directory in volumes.values():
        directory.mkdir()
    (volumes["apps"] / "FISCALSTREAM_APPS__SHOP__SECRET").write_text(SECRET)
    (volumes["api"] / "FISCALSTREAM_API_TOKEN").write_text(API_TOKEN)

    def pod(role, own=None):
        return Pod(templates[role]["spec"], tmp_path / f"{role}-{own}", volumes | {"data": volumes.get(own)})

    ingress, workers = pod("ingress", "data-fs-ingress-1"), [pod("worker", "data-0"), pod("worker", "data-1")]
    ingress.env["FISCALSTREAM_KAFKA_BOOTSTRAP"] = f"127.0.0.1:{free_port()}"  # so that it spools
    archiver = pod("archiver", "data-2")
    assert {one.env["FISCALSTREAM_ARCHIVE_URL"] for one in (archiver, *workers)} == {volumes["files"].as_uri()}
    day = simulator.day(10)
    with ExitStack() as running:
        processes = {one: running.enter_context(one.run()) for one in (ingress, *workers, archiver)}
        for one in processes:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                await eventually(lambda one=one, probe=probe: one.passes(probe))

        # The Job starts while the ingress still takes deliveries, and must get the last of them too.
        drain = running.enter_context(pod("drain").run())
        assert set(await simulator.play(day.webhooks, f"{ingress.url}/webhooks/shop", SECRET)) == {200}
        assert drain.poll() is None
        os.kill(processes[ingress].pid, signal.SIGTERM)
        await eventually(lambda: drain.poll() is not None)
        assert drain.returncode == 0

        for worker in workers:
            async with Client(url=worker.url, token=API_TOKEN, patience=90) as client:

                async def has_the_day(client=client):
                    found = {d.subject: (d.status, d.clearance, tuple(d.flags)) async for d in client.documents()}
                    return found == day.outcomes

                await eventually(has_the_day)

        backup = running.enter_context(pod("backup").run())
        await eventually(lambda: backup.poll() is not None)
        assert backup.returncode == 0
        assert any((volumes["backups"] / "daily").iterdir())
