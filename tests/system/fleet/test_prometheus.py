"""The shipped rules and dashboard, against real servers."""

import json
import re
import time
from contextlib import ExitStack, closing

import pytest

from autoops.home import Home
from autoops.reporting.metrics import render, write_textfile
from autoops.state.drill_results import DrillOutcome
from autoops.units import HOUR
from tests.support import history
from tests.support.instance import AutoopsInstance, build_checks_config
from tests.support.polling import wait_until
from tests.support.processes import build_python_command
from tests.support.prometheus import (
    DEPLOY_DIRECTORY,
    Prometheus,
    get_free_address,
    run_promtool,
    start_alertmanager,
    start_node_exporter,
)

TOKEN = "the-token-of-the-whole-test-fleet-0123456789"
RULES_FILE = DEPLOY_DIRECTORY / "prometheus/rules.yml"
DASHBOARD_FILE = DEPLOY_DIRECTORY / "grafana/fleet.json"


@pytest.fixture
def create_instance(tmp_path):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(
            closing(AutoopsInstance(Home.from_directory(tmp_path / name / "home")))
        )


def get_received_alerts(receiver):
    alerts = [alert for message in list(receiver.messages) for alert in message["alerts"]]
    return {(alert["labels"]["alertname"], alert["labels"]["instance"]) for alert in alerts}


def test_rules_pass_promtool_and_every_alert_is_tested():
    test_files = sorted(RULES_FILE.parent.glob("*_test.yml"))
    run_promtool("check", "config", "--syntax-only", RULES_FILE.with_name("prometheus.yml"))
    run_promtool("check", "rules", RULES_FILE)
    run_promtool("test", "rules", *test_files)

    test_text = "".join(test_file.read_text() for test_file in test_files)
    assert {*re.findall(r"alert: (\w+)", RULES_FILE.read_text())} == {
        *re.findall(r"Autoops\w+", test_text)
    }


def test_rules_and_dashboard_reference_only_existing_metrics(instance):
    history.populate_store(ctx := instance.open_context())
    referenced_metrics = set(
        re.findall(r"autoops_\w+", RULES_FILE.read_text() + DASHBOARD_FILE.read_text())
    )

    assert referenced_metrics <= set(re.findall(r"# TYPE (\w+)", render(ctx)))


@pytest.mark.host
def test_fault_killed_daemon_and_killed_dashboard_alert_receiver(
    instance, create_instance, receiver, tmp_path
):
    worker = json.dumps(build_python_command("import time; time.sleep(600)"))
    instances, daemons, dashboards, addresses = {}, {}, {}, {}
    for name in ("faulty", "killed", "healthy"):
        fleet_instance = instances[name] = create_instance(name)
        fleet_instance.directory.parent.mkdir()
        (fleet_instance.directory.parent / "app.log").touch()
        fleet_instance.write_config(
            build_checks_config("services", "files")
            + f'[[service]]\nname = "worker"\ncommand = {worker}\n[[watch]]\npath = "../app.log"\n'
        )
        daemons[name], addresses[name] = fleet_instance.start_daemon(), get_free_address()
        (fleet_instance.home.state_dir / "web-token").write_text(TOKEN)
        dashboards[name] = fleet_instance.start_cli(
            "web", "--port", addresses[name].partition(":")[2]
        )
    alertmanager_address = start_alertmanager(instance, tmp_path, receiver)
    prometheus = Prometheus(
        instance, tmp_path, {"autoops": addresses}, token=TOKEN, alertmanager=alertmanager_address
    )
    wait_until(lambda: prometheus.query_values("autoops_watching") == dict.fromkeys(instances, 1))
    assert get_received_alerts(receiver) == set()

    (instances["faulty"].directory.parent / "app.log").write_text("tampered")
    daemons["killed"].kill()
    expected = {("AutoopsNeedsPerson", "faulty"), ("AutoopsNotWatching", "killed")}
    wait_until(lambda: get_received_alerts(receiver) >= expected, 120)
    dashboards["killed"].kill()
    expected.add(("AutoopsUnreachable", "killed"))
    wait_until(lambda: get_received_alerts(receiver) >= expected, 120)

    assert get_received_alerts(receiver) == expected
    assert "app.log" not in json.dumps(receiver.messages)


@pytest.mark.host
def test_stale_textfile_alerts_and_dashboard_queries_return_data(
    instance, create_instance, receiver, clock, tmp_path
):
    addresses = {}
    for name in ("busy", "stale"):
        fleet_instance = create_instance(name)
        history.populate_store(ctx := fleet_instance.open_context(clock=clock))
        history.add_drill_result(ctx, "kill_service", DrillOutcome.MISSED, "host")
        write_textfile(ctx, fleet_instance.directory / "autoops.prom")
        addresses[name] = start_node_exporter(instance, fleet_instance.directory)
        clock.step_wall_clock(-HOUR)
    targets = {"node": addresses, "autoops": {"unstarted": get_free_address()}}
    alertmanager_address = start_alertmanager(instance, tmp_path, receiver)
    prometheus = Prometheus(
        instance, tmp_path, targets, token=TOKEN, alertmanager=alertmanager_address
    )

    unreachable_alerts = {("AutoopsMetricsStale", "stale"), ("AutoopsUnreachable", "unstarted")}
    expected = {*unreachable_alerts, ("AutoopsNeedsPerson", "busy")}
    wait_until(lambda: get_received_alerts(receiver) >= expected, 120)
    assert ("AutoopsMetricsStale", "busy") not in get_received_alerts(receiver)
    assert prometheus.query_values("node_textfile_scrape_error") == {"busy": 0, "stale": 0}

    dashboard, values_by_panel = json.loads(DASHBOARD_FILE.read_text()), {}
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query, now = target["expr"].replace("$instance", ".*"), time.time()
            range_response = prometheus.call_api(
                "query_range", query=query, start=now - 5, end=now, step=1
            )
            assert range_response["result"], panel["title"]
            values_by_panel[panel["title"]] = prometheus.query_values(query)
            filtered_values = prometheus.query_values(target["expr"].replace("$instance", "(busy)"))
            assert filtered_values.keys() <= {"busy", None}, panel["title"]
    assert values_by_panel["Hosts watched"] == {None: 1}
    assert values_by_panel["Hosts silent"] == values_by_panel["Drills failing"] == {None: 2}
    assert values_by_panel["Claude today"] == {None: 0.5}
    assert values_by_panel["Silent hosts"].keys() == {"stale", "unstarted"}
    backup_ages_s = values_by_panel["Oldest backups"]
    assert backup_ages_s["stale"] > HOUR - 1 > backup_ages_s["busy"]

    variable = dashboard["templating"]["list"][1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert prometheus.call_api(f"label/{label}/values", **{"match[]": metric}) == ["busy", "stale"]
