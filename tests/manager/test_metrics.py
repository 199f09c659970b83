"""/metrics on a real fleet, and the shipped alert rules under promtool."""

import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually
from tests.harness.nodes import ROOT
from tests.manager.dashboard.programs import debian_program

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
QUICK = {"initial": 0.01, "max": 0.01}


def promtool(*arguments, input=None):
    program = debian_program("promtool", package="prometheus")
    result = subprocess.run([program, *arguments], input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


async def scrape(fleet):
    async with fleet.http.get("/metrics") as reply:
        assert reply.status == 200
        return await reply.text()


async def reaches(fleet, name, expected, **labels):
    """Wait until one series has a value, or passes a test."""

    async def check():
        (value,) = [
            sample.value
            for family in text_string_to_metric_families(await scrape(fleet))
            for sample in family.samples
            if sample.name == f"everwatch_{name}" and labels.items() <= sample.labels.items()
        ] or [None]
        assert value is not None
        assert expected(value) if callable(expected) else value == expected, (name, labels, value)
        return True

    await eventually(check, interval=0.2)


async def test_every_metric_is_valid_and_documented_and_the_rules_use_no_other(fleet):
    await fleet.manager(read_token="reader")
    await fleet.service("a")
    await fleet.client.create("private-name", "ticker", {}, labels={"private-label": "x"})
    await reaches(fleet, "history_events_total", 1, event="started")

    text = await scrape(fleet)
    promtool("check", "metrics", input=text)
    assert "private" not in text
    served = set(re.findall(r"^everwatch_\w+", text, re.MULTILINE))
    assert {
        name for r in RULES.values() for name in re.findall(r"everwatch_\w+", r["expr"])
    } < served
    page = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`(everwatch_\w+)`", page)) == served
    assert set(re.findall(r"`(Everwatch\w+)`", page)) == set(RULES)
    for token, status in [("reader", 200), ("", 401)]:
        async with fleet.http.get(
            "/metrics", headers={"Authorization": f"Bearer {token}"}
        ) as reply:
            assert reply.status == status


async def test_trouble_with_observers_shows_and_clears(fleet):
    await fleet.manager()
    await fleet.service("a", capacity=2)
    await fleet.client.create("loops", "faulty", {"fault": "raise", "after": 0.1}, retry=QUICK)
    await reaches(fleet, "observers_crash_looping", 1)
    await reaches(fleet, "observers_stalled", 0)
    await reaches(fleet, "history_events_total", lambda count: count >= 5, event="error")
    await fleet.client.create("silent", "ticker", {}, stall_after=0.3)
    await reaches(fleet, "observers_stalled", 1)

    await fleet.client.create("waits", "ticker", {}, allow_pending=True)
    await reaches(fleet, "longest_wait_seconds", lambda seconds: seconds > 0.5)
    await reaches(fleet, "pool_waiting", 1)
    await reaches(fleet, "pool_survives_loss", 0)

    await fleet.client.pause("loops", "silent")
    await fleet.service("b")
    await reaches(fleet, "observers", 2, status="paused")
    await reaches(fleet, "observers", 1, status="processing")
    await reaches(fleet, "pool_survives_loss", 1)
    for name in ("observers_crash_looping", "observers_stalled", "longest_wait_seconds"):
        await reaches(fleet, name, 0)


async def test_a_lost_broker_shows_as_one_witness_and_an_unsent_outbox(fleet):
    nodes = [await fleet.manager(proxied=True), await fleet.service("a", proxied=True)]
    await reaches(fleet, "service_witness", 1, witness="broker")
    for node in nodes:
        node.broker.cut()
    await reaches(fleet, "service_witness", 0, witness="broker")
    await reaches(fleet, "service_witness", 1, witness="postgres")
    await fleet.client.publish("news", 1)
    await reaches(fleet, "outbox_events", 1)
    await reaches(fleet, "outbox_age_seconds", lambda seconds: seconds > 0.5)

    for node in nodes:
        node.broker.heal()
    await reaches(fleet, "service_witness", 1, witness="broker")
    await reaches(fleet, "outbox_age_seconds", 0)


async def test_a_compensation_that_keeps_failing_shows_and_clears(fleet):
    await fleet.manager()
    await fleet.service("a")
    await fleet.sql("ALTER TABLE rollout_steps ADD CONSTRAINT jam CHECK (state <> 'compensated')")
    bad = {"name": "bad", "kind": "faulty", "params": {"fault": "fatal"}}
    await fleet.client.apply([bad], rollback=True)
    await reaches(fleet, "compensations_failing", 1)
    await reaches(fleet, "rollouts", 1, status="compensating")

    await fleet.sql("ALTER TABLE rollout_steps DROP CONSTRAINT jam")
    await reaches(fleet, "compensations_failing", 0)


# Each alert's series, its value when all is well and when it is not, and the labels that it keeps.
POOL = {"pool": "default"}
CASES = {
    "EverwatchUnreachable": ("up", "", 1, 0, {}),
    "EverwatchWaitingTooLong": ("everwatch_longest_wait_seconds", "", 30, 200, POOL),
    "EverwatchBrokerTrouble": ("everwatch_broker_trouble", "", 0, 1, {"state": "alarm"}),
    "EverwatchInDoubt": ("everwatch_observers_in_doubt", "", 0, 1, POOL),
    "EverwatchFailing": ("everwatch_observers_failing", "", 0, 1, POOL),
    "EverwatchStalled": ("everwatch_observers_stalled", "", 0, 1, POOL),
    "EverwatchCrashLooping": ("everwatch_observers_crash_looping", "", 0, 1, POOL),
    "EverwatchFailed": ("everwatch_observers", 'status="failed",', 0, 1, POOL),
    "EverwatchOutboxUnsent": ("everwatch_outbox_age_seconds", "", 30, 200, {}),
    "EverwatchInboxFilling": ("everwatch_inbox_fill_ratio", "", 0.1, 0.3, {}),
    "EverwatchOversizedEvents": ("everwatch_oversized_events", "", 0, 1, {}),
    "EverwatchCompensationFailing": ("everwatch_compensations_failing", "", 0, 1, {}),
    "EverwatchNoSpareRoom": ("everwatch_pool_survives_loss", "", 1, 0, POOL),
    "EverwatchOneWitness": ("everwatch_service_witness", 'witness="broker",', 1, 0, {"name": "a"}),
}


@pytest.mark.parametrize("alert", sorted(RULES.keys() - {"EverwatchEventsRefused"}))
def test_an_alert_ignores_a_blip_and_fires_once_for_two_managers(alert, tmp_path):
    metric, selector, well, ill, kept = CASES[alert]
    labels = {"job": "everwatch", **kept}
    common = "".join(f'{key}="{value}",' for key, value in labels.items())
    values = {
        f"{metric}{{{selector}": f"{well}+0x19 {ill} {well}+0x8 {ill}+0x30",
        'everwatch_service_witness{witness="postgres",': "1+0x60",
        "everwatch_pool_running{": "1+0x60",
    }
    series = [
        {"series": f'{start}{common}instance="{manager}"}}', "values": text}
        for start, text in values.items()
        for manager in ("m1", "m2")
    ]
    annotations = {
        key: re.sub(r"{{ \$labels\.(\w+) }}", lambda match: labels[match[1]], text)
        for key, text in RULES[alert]["annotations"].items()
    }
    firing = [{"exp_labels": labels | RULES[alert]["labels"], "exp_annotations": annotations}]
    checks = [
        {"alertname": alert, "eval_time": at, "exp_alerts": expected}
        for at, expected in [("19m", []), ("20m", []), ("22m", []), ("50m", firing)]
    ]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": checks}
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_one_refusal_fires_an_alert_that_clears_by_itself(tmp_path):
    labels = 'job="everwatch",reason="too_large"'
    series = [{"series": f"everwatch_refusals_total{{{labels}}}", "values": "0+0x19 1+0x30"}]
    firing = 'count(ALERTS{alertname="EverwatchEventsRefused",alertstate="firing"})'
    checks = [
        {"expr": firing, "eval_time": at, "exp_samples": expected}
        for at, expected in [("19m", []), ("21m", [{"labels": "{}", "value": 1}]), ("40m", [])]
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_the_rules_file_is_valid():
    promtool("check", "rules", ALERTS)
