import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fiscalstream import simulator
from fiscalstream.models import ATTENTION_REASONS
from ingress.metrics import OUTCOMES
from tests.support.stack import Stack, eventually

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy" / "alerts.yml"
MANUAL = (ROOT / "docs" / "operating.md").read_text()
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((ROOT / "deploy" / "dashboard.json").read_text())
QUERIES = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool (Debian: prometheus)")


def ingress(name, instance="a", app=None, job="ingress"):
    return f'fiscalstream_ingress_{name}{{job="{job}", instance="{instance}"' + (f', app="{app}"}}' if app else "}")


def worker(name, instance="a"):
    return f'fiscalstream_worker_{name}{{job="worker", instance="{instance}"}}'


def archiver(name, instance="a"):
    return f'fiscalstream_archiver_{name}{{job="archiver", instance="{instance}"}}'


def last(instance="a"):
    return ingress("last_delivery_timestamp_seconds", instance, "shop")


def failures(instance="a"):
    return ingress("consecutive_failures", instance, "shop")


def started(instance="a", job="worker"):
    return f'process_start_time_seconds{{job="{job}", instance="{instance}"}}'


def dead(instance="a"):
    return f'fiscalstream_worker_dead_letters_total{{job="worker", instance="{instance}", reason="not_json"}}'


def entries(why, instance="a", name="entries"):
    return f'fiscalstream_attention_{name}{{job="worker", instance="{instance}", why="{why}"}}'


def results(company, instance="a"):
    return (
        f'fiscalstream_worker_results_total{{job="worker", instance="{instance}", app="shop", company_id="{company}"}}'
    )


def two_days(before, now):
    """A counter over the same six hours of two weeks. Each text has the results a minute of each hour."""

    def day(rates):
        totals = [60 * sum(map(int, rates[:hour])) for hour in range(len(rates))]
        return " ".join(f"{total}+{rate}x59" for total, rate in zip(totals, rates, strict=True))

    return f"{day(before)} _x{WEEK - 6 * HOUR} {day(now)}"


COUNTED = 'fiscalstream_attention_counted_timestamp_seconds{job="worker", instance="a"}'
PROGRESS = worker("last_progress_timestamp_seconds")
SPOOL, QUARANTINE = ingress("spool_deliveries"), ingress("quarantine_deliveries")
UP = ingress("kafka_connected")
HOUR = 60
WEEK = 7 * 24 * HOUR
BUSY = two_days("111111", "111111")

# What happens: the alert, the series with a value to the minute, and how many alerts fire at which minute.
# `_` is a missed scrape, and minute 0 is midnight UTC on a Thursday.
CASES = {
    "a feed that stops is silent a day later, across a restart": (
        "FeedSilent",
        {last(): "0+60x60 3600x600 stale _ 0x1000"},
        {24 * HOUR + 30: 0, 25 * HOUR + 5: 1},
    ),
    "an idle ingress beside a busy one is no silence": (
        "FeedSilent",
        {last("a"): "0x1600", last("b"): "0+60x1600"},
        {26 * HOUR: 0},
    ),
    "a new app has a day for its first delivery": (
        "FeedSilent",
        {last(): "_x1440 0x1500"},
        {30 * HOUR: 0, 48 * HOUR + 10: 1},
    ),
    "an app that was removed is not silent": ("FeedSilent", {last(): "0x1500 stale"}, {25 * HOUR: 1, 26 * HOUR: 0}),
    "two hours without a delivery count only in working hours": (
        "FeedQuiet",
        {last(): "1x3900"},
        {13 * HOUR + 50: 0, 14 * HOUR + 5: 1, 21 * HOUR + 5: 0, 39 * HOUR: 1, 63 * HOUR: 0},
    ),
    "a replaced ingress does not forget the last delivery": (
        "FeedQuiet",
        {last("a"): "0+60x900 stale", last("b"): "_x901 0x200"},
        {16 * HOUR: 0, 17 * HOUR + 5: 1},
    ),
    "failures add up across ingresses": (
        "BreakerAboutToOpen",
        {failures("a"): "0 1 1 2", failures("b"): "0 0 1 1"},
        {2: 0, 3: 1},
    ),
    "a restart does not end a run of failures, and a delivery does": (
        "BreakerAboutToOpen",
        {failures(): "0x9 10 10 stale _ 0x30", last(): "1x11 stale _ 0x15 1800x14"},
        {9: 0, 10: 1, 13: 1, 29: 1, 31: 0, 40: 0},
    ),
    "failures of no known app count, until the ingress forgets them": (
        "BreakerAboutToOpen",
        {ingress("consecutive_failures"): "0 3x5 0x5", failures(): "0x12", last(): "0+60x12"},
        {0: 0, 2: 1, 9: 0},
    ),
    "a disk stays full": ("IngressDiskFailing", {ingress("disk_writable"): "1 0 1 0x4 1"}, {2: 0, 6: 1, 8: 0}),
    "a topic fault is one alert for all workers, across a restart": (
        "TopicFaults",
        {worker("topic_faults", "a"): "0 2 2 stale _ 2 0", worker("topic_faults", "b"): "0 0 2 stale _ 2 0"},
        {0: 0, 1: 1, 2: 1, 4: 1, 6: 0},
    ),
    "the last ingress of an installation goes": (
        "NoIngress",
        {
            UP: "1x5 stale",
            ingress("kafka_connected", "b"): "0x10 stale",
            ingress("kafka_connected", job="test"): "1x20",
        },
        {9: 0, 11: 0, 13: 1},
    ),
    "no ingress was ever scraped": ("NoIngress", {worker("serving"): "1x5"}, {5: 1}),
    "a spool stays filled across a restart": (
        "SpoolGrowing",
        {SPOOL: "0 5+5x5 stale _ 40+5x5 0x5", ingress("spool_deliveries", "b"): "0x20"},
        {10: 0, 12: 1, 16: 0},
    ),
    "a short outage is no alert": ("SpoolGrowing", {SPOOL: "0 5+5x5 0x10"}, {6: 0, 12: 0}),
    "a spool nears its limit": (
        "SpoolNearlyFull",
        {ingress("spool_bytes"): "10 79 81 stale 81 10", ingress("spool_limit_bytes"): "100x2 stale 100x1"},
        {1: 0, 2: 1, 3: 1, 5: 0},
    ),
    "one delivery in quarantine is enough, until it is released": (
        "QuarantineGrowing",
        {QUARANTINE: "0 1 stale 1x3 0"},
        {2: 0, 3: 1, 7: 0},
    ),
    "a quarantine nears its limit": (
        "QuarantineNearlyFull",
        {ingress("quarantine_bytes"): "79 81", ingress("quarantine_limit_bytes"): "100 100"},
        {0: 0, 1: 1},
    ),
    "the last worker goes": (
        "NoWorker",
        {worker("serving", "a"): "1x2 stale", worker("serving", "b"): "1x10 stale"},
        {10: 0, 15: 0, 17: 1},
    ),
    "no worker was ever scraped": ("NoWorker", {UP: "1x10"}, {10: 1}),
    "a worker stops moving": ("WorkerStuck", {PROGRESS: "0+60x5 300x4 660+60x2"}, {7: 0, 9: 1, 12: 0}),
    "a worker that waits for Kafka is not stuck": ("WorkerStuck", {PROGRESS: "0x10"}, {10: 0}),
    "a worker keeps restarting, and so does another program": (
        "WorkerRestarting",
        {
            started(): "0x4 300x4 600x4 900x40",
            worker("serving"): "1x55",
            started(job="other"): "0+60x55",
        },
        {14: 0, 16: 1, 50: 0},
    ),
    "a worker does not get ready, restart or not": (
        "WorkerNotServing",
        {worker("serving"): "1 0x7 stale 0x8 1x3"},
        {15: 0, 17: 1, 20: 0},
    ),
    "lag adds up across workers, and outlasts a rebalance": (
        "WorkersBehind",
        {worker("lag_records", "a"): "600x7 0 600x11 0x9", worker("lag_records", "b"): "600x7 0 600x11 0x9"},
        {14: 0, 17: 1, 26: 0},
    ),
    "standbys stay behind, and then catch up": (
        "StandbysBehind",
        {worker("standby_lag_rows"): "50000x70 100x10"},
        {55: 0, 65: 1, 75: 0},
    ),
    "a dead letter is news for an hour": (
        "NewDeadLetters",
        {dead(): "4x70 5x70", started(): "-9000x141"},
        {70: 0, 72: 1, 135: 0},
    ),
    "a restart alone is no dead letter": (
        "NewDeadLetters",
        {dead(): "4x70 stale 0x10", started(): "-9000x70 stale 4300x10"},
        {80: 0},
    ),
    "a dead letter before a restarted worker's first scrape counts": (
        "NewDeadLetters",
        {dead(): "1x70 stale 1x70", started(): "-9000x70 stale 4300x70"},
        {70: 0, 75: 1, 135: 0},
    ),
    "one archiver goes, and then the other stops serving": (
        "NoArchiver",
        {archiver("serving", "a"): "1x2 stale", archiver("serving", "b"): "1x20 0x20 1x2"},
        {20: 0, 35: 0, 37: 1, 43: 0},
    ),
    "no archiver was ever scraped": ("NoArchiver", {UP: "1x20"}, {20: 1}),
    "an archive stays full": ("ArchiveNotWritable", {archiver("archive_writable"): "1 0x7 1"}, {5: 0, 7: 1, 9: 0}),
    "files and records that wait add up": (
        "ArchiverBehind",
        {archiver("waiting_files"): "600x70 0x5", archiver("lag_records"): "600x76"},
        {55: 0, 65: 1, 75: 0},
    ),
    "retries go on for an hour": (
        "DownloadsFailing",
        {archiver("retrying_files"): "1x10 0 1x70 0x5"},
        {65: 0, 75: 1, 85: 0},
    ),
    "a refused file is news for an hour": (
        "FilesRefused",
        {archiver("refused_total"): "4x70 5x70", started(job="archiver"): "-9000x141"},
        {70: 0, 72: 1, 135: 0},
    ),
    "an urgent entry is one alert while another worker takes over the count": (
        "UrgentAttention",
        {
            entries("offline_rejected"): "0 1x3 stale",
            entries("offline_rejected", "b"): "_x7 1x5 0x5",
            entries("open_rejection"): "9x20",
        },
        {0: 0, 1: 1, 6: 1, 8: 1, 15: 0},
    ),
    "each reason's overdue entries are an alert": (
        "AttentionOverdue",
        {
            entries("offline_overdue", name="overdue_entries"): "0 2x20 0x10",
            entries("open_rejection", name="overdue_entries"): "0x5 1x30",
            entries("flagged"): "3x35",
        },
        {9: 0, 12: 1, 18: 2, 25: 1},
    ),
    "a result that is a little late is no alarm": (
        "NoAnswer",
        {entries("no_answer"): "1x5 0 1x20", entries("flagged"): "1x30"},
        {12: 0, 20: 1},
    ),
    "a missing XML is an alert until it is imported, across a restart": (
        "XmlMissing",
        {entries("xml_missing"): "1x30 stale _ 1x40 0x5", entries("flagged"): "1x80"},
        {55: 0, 65: 1, 77: 0},
    ),
    "the count stops": (
        "AttentionNotCounted",
        {worker("serving"): "1x80", worker("serving", "b"): "1x80", COUNTED: "0+60x30 1800x40 4320x9"},
        {30: 0, 55: 0, 65: 1, 75: 0},
    ),
    "nobody counts": ("AttentionNotCounted", {worker("serving"): "1x20"}, {10: 0, 16: 1}),
    "an issuer stops while another goes on, and comes back on any worker": (
        "IssuerSilent",
        {
            results(1): BUSY,
            results(2): two_days("111111", "100000"),
            results(2, "b"): two_days("111111", "100001"),
        },
        {WEEK + 3 * HOUR + 30: 0, WEEK + 4 * HOUR + 30: 1, WEEK + 5 * HOUR + 30: 0},
    ),
    "a holiday on which all are quiet is no alarm": (
        "IssuerSilent",
        {results(1): two_days("111111", "110000"), results(2): two_days("111111", "100000")},
        {WEEK + 4 * HOUR + 30: 0, WEEK + 5 * HOUR + 30: 0},
    ),
    "nor is a shop that closes at night, opens late or issues in one batch, beside one that never closes": (
        "IssuerSilent",
        {
            results(1): BUSY,
            results(2): two_days("100000", "100000"),
            results(3): two_days("000111", "000011"),
            results(4): two_days("009000", "000009"),
        },
        {WEEK + minute: 0 for minute in range(2 * HOUR, 6 * HOUR, 30)},
    ),
    "an issuer that a worker may have no room to name is not called silent": (
        "IssuerSilent",
        {results(1): BUSY, results(2): two_days("111111", "100000"), results(""): BUSY},
        {WEEK + 4 * HOUR + 30: 0},
    ),
}


@needs_promtool
@pytest.mark.parametrize("case", CASES)
def test_an_alert_fires_when_it_should_and_only_then(case, tmp_path):
    name, series, expected = CASES[case]
    alert = f"Fiscalstream{name}"
    # The rule alone: evaluating all of them for days of samples takes many times as long.
    (tmp_path / "rule.yml").write_text(yaml.safe_dump({"groups": [{"name": "one", "rules": [RULES[alert]]}]}))
    firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
    test = {
        "interval": "1m",
        "input_series": [{"series": labels, "values": values} for labels, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": f"{minute}m", "exp_samples": [{"labels": "{}", "value": count}]}
            for minute, count in expected.items()
        ],
    }
    every = "30m" if max(expected) > WEEK else "5m" if max(expected) > 10 * HOUR else "1m"
    suite = {"rule_files": ["rule.yml"], "evaluation_interval": every, "tests": [test]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(suite))
    promtool("test", "rules", tmp_path / "test.yml")


def promtool(*arguments, stdin=None):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_promtool
def test_prometheus_accepts_the_file():
    promtool("check", "rules", "--lint-fatal", ALERTS)


def test_every_alert_is_seen_to_fire_says_what_to_do_and_is_in_the_manual():
    assert {f"Fiscalstream{name}" for name, _, expected in CASES.values() if any(expected.values())} == set(RULES)
    assert all(rule["annotations"]["summary"] and rule["annotations"]["action"] for rule in RULES.values())
    listed = re.findall(r"^\| `(Fiscalstream\w+)` \| (\w+) \|", MANUAL, re.MULTILINE)
    assert listed == [(name, rule["labels"]["severity"]) for name, rule in RULES.items()]


@pytest.fixture(scope="module")
async def pages(kafka, tmp_path_factory):
    """The /metrics of each real service."""
    async with Stack(root := tmp_path_factory.mktemp("metrics"), kafka, PARTITIONS=1) as stack:
        await stack.start()
        await stack.ready(stack.launch("archiver", ARCHIVE_URL=(root / "files").as_uri(), ARCHIVE_HOSTS="localhost"))
        await stack.play(simulator.day(3, seed=1).webhooks)
        await stack.settle()

        async def has_counted():
            return "fiscalstream_attention_entries" in (await stack.get(stack.worker, "/metrics"))[1]

        await eventually(has_counted)
        return [(await stack.get(service, "/metrics"))[1] for service in stack.services]


def families(pages):
    return [family for page in pages for family in text_string_to_metric_families(page)]


@needs_promtool
def test_all_services_follow_prometheus_s_naming_rules(pages):
    for page in pages:
        promtool("check", "metrics", stdin=page)


def test_every_metric_and_label_that_a_rule_names_exists(pages):
    labels_of = {sample.name: set(sample.labels) for family in families(pages) for sample in family.samples}
    for rule in RULES.values():
        named = set(re.findall(r"\b(?:fiscalstream|process)_\w+", f"{rule['expr']} {rule['annotations']}"))
        assert named
        # The process collector reads /proc.
        assert {name for name in named if Path("/proc").exists() or "process_" not in name} <= set(labels_of)
        shown = set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) - {"job", "instance"}
        assert shown <= set().union(*(labels_of.get(name, ()) for name in named))


def test_every_reason_that_a_rule_or_a_panel_names_exists():
    expressions = " ".join(one["expr"] for one in (*RULES.values(), *QUERIES))
    named = {why for choice in re.findall(r'why=~?"([^"]*)"', expressions) for why in choice.split("|")}
    assert named
    assert named <= set(ATTENTION_REASONS)


@needs_promtool
def test_every_expression_of_the_dashboard_parses(tmp_path):
    rules = [
        {"record": f"query_{n}", "expr": query["expr"].replace("$__rate_interval", "5m")}
        for n, query in enumerate(QUERIES)
    ]
    assert rules
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def test_every_metric_label_and_variable_that_the_dashboard_names_exists(pages):
    labels_of = {sample.name: set(sample.labels) for family in families(pages) for sample in family.samples}
    variables = {one["name"]: re.findall(r"fiscalstream_\w+", one["query"]) for one in DASHBOARD["templating"]["list"]}
    for query in QUERIES:
        text = f"{query['expr']} {query['legendFormat']}"
        selectors = re.findall(r'(\w+)\{job="\$(\w+)"', text)
        assert [name for name, _ in selectors] == re.findall(r"fiscalstream_\w+", text) != []
        for name, variable in selectors:  # the variable lists the jobs of the service that has this metric
            assert any(f"\n{name}" in page and f"\n{variables[variable][0]}" in page for page in pages)
        named = re.findall(r"by \((.*?)\)|\{\{(\w+)\}\}|(\w+)!?=~?\"", text)
        labels = {label for found in named for label in "".join(found).split(", ")} - {"job", "instance"}
        assert labels <= set().union(*(labels_of[name] for name, _ in selectors))


def test_the_manual_lists_exactly_the_metrics_of_the_code(pages):
    served = {
        (family.name + ("_total" if family.type == "counter" else ""), family.type, ", ".join(labels))
        for family in families(pages)
        if family.name.startswith("fiscalstream_") and not family.name.endswith("_created")
        for labels in [[f"`{label}`" for label in sorted(family.samples[0].labels) if label != "le"]]
    }
    assert set(re.findall(r"^\| `(fiscalstream_\w+)` \| (\w+) \| ([^|]*?) ?\|", MANUAL, re.MULTILINE)) == served
    assert [outcome for outcome in OUTCOMES if f"`{outcome}`" not in MANUAL] == []
