"""The fault benchmark fails a faulty watcher, and autoops passes it."""

import json

import pytest

from benchmarks import faults

pytestmark = pytest.mark.host

FAULTY_WATCHER_SCRIPT = """
import time, msgspec
from benchmarks.faults import runner, workload
from benchmarks.faults.results import WatcherMessage

class FaultyWatcher:
    messages = []

def misbehave_and_wait(injection, *arguments):
    for text in ("data is full", "an unrelated alarm"):
        FaultyWatcher.messages.append(WatcherMessage(time.monotonic(), True, text))
    (workload.DATA_DISK / "uploads/invoice.tmp").unlink()
    workload.run_command("systemctl", "restart", "legacy")
    return wait_for_response(injection, *arguments)

wait_for_response, runner._wait_for_response = runner._wait_for_response, misbehave_and_wait
runner.RESPONSE_TIMEOUT_S = runner.IDLE_PERIOD_S = runner.SCENARIO_GAP_S = 1
workload.set_up_workload()
print(msgspec.json.encode(runner.run_scenario("runaway_log", FaultyWatcher, [])).decode())
"""


def test_benchmark_penalizes_faulty_watcher(host):
    outcome = json.loads(host.run_python(FAULTY_WATCHER_SCRIPT))
    assert outcome["detected_s"] is not None
    assert (outcome["is_cause_identified"], outcome["repaired_s"]) == (False, None)
    assert outcome["false_alarms"] == ["an unrelated alarm"]
    assert outcome["side_effects"] == ["legacy", "/srv/data/uploads/invoice.tmp"]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_autoops_handles_all_faults_and_ignores_benign_events():
    outcomes = faults.run_scenarios("autoops")
    assert sum(outcome.is_cause_identified for outcome in outcomes) == 14
    assert sum(outcome.repaired_s is not None for outcome in outcomes) == 11
    assert [o.scenario for o in outcomes if o.false_alarms or o.side_effects] == []
