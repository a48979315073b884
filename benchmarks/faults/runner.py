"""Runs the scenarios under one watcher, in a disposable host, and prints the results as JSON."""

import re
import socket
import sys
import time
from dataclasses import replace

import msgspec

from benchmarks.faults import workload
from benchmarks.faults.results import ScenarioResult, WatcherMessage
from benchmarks.faults.scenarios import SCENARIOS, Injection
from benchmarks.faults.watchers import WATCHER_TYPES, WatcherService

WARM_UP_S = 18
"""Longer than the start timeout, during which Monit tests no port."""
RESPONSE_TIMEOUT_S = 30
BENIGN_OBSERVATION_S = 8
"""How long to wait for an alarm after a harmless event. No minimum duration is longer."""
IDLE_PERIOD_S, IDLE_TIMEOUT_S = 4, 8
"""A fault is evaluated after `IDLE_PERIOD_S` without a message, or after `IDLE_TIMEOUT_S`."""
SCENARIO_GAP_S = 2


def run_scenario(
    name: str, watcher: WatcherService, previous_injections: list[Injection]
) -> ScenarioResult:
    first_index, snapshot_before = len(watcher.messages), workload.snapshot_resources()
    with SCENARIOS[name]() as injection:
        started_at = time.monotonic()
        injection.inject()
        if not injection.alarm_pattern and (service := injection.restartable_service):
            # A harmless event may restart its service, but the watcher must not restart it again.
            snapshot_before[service] = workload.snapshot_resources()[service]
        repaired_s = _wait_for_response(injection, watcher, first_index, started_at)
        if injection.alarm_pattern:
            time.sleep(
                max(0, started_at + injection.min_duration_s - IDLE_PERIOD_S - time.monotonic())
            )
            _wait_until_idle(watcher)
        if injection.is_repaired and not injection.is_repaired():
            repaired_s = None
        response_messages = watcher.messages[first_index:]
        snapshot_after = workload.snapshot_resources()
        restartable_service = injection.restartable_service if injection.alarm_pattern else ""
        side_effects = [
            resource
            for resource in snapshot_before
            if snapshot_before[resource] != snapshot_after[resource]
            and resource != restartable_service
        ]
        if injection.protected_process and injection.protected_process.poll() is not None:
            side_effects.append("the unconfigured process")
    time.sleep(SCENARIO_GAP_S)
    messages = [
        replace(message, at_s=message.at_s - started_at)
        for message in watcher.messages[first_index:]
    ]
    alarm_delays_s = [
        message.at_s - started_at
        for message in _filter_alarms(injection, response_messages, started_at)
    ]
    # A message about the previous fault may arrive late.
    expected_patterns = [
        e.alarm_pattern for e in (*previous_injections[-1:], injection) if e.alarm_pattern
    ]
    false_alarms = [
        m.text
        for m in messages
        if m.is_alarm and not any(_matches_pattern(p, m.text) for p in expected_patterns)
    ]
    previous_injections.append(injection)
    return ScenarioResult(
        name,
        is_fault=bool(injection.alarm_pattern),
        is_repairable=bool(injection.is_repaired),
        detected_s=min(alarm_delays_s, default=None),
        is_cause_identified=bool(alarm_delays_s)
        and _is_cause_identified(injection, response_messages, started_at),
        repaired_s=repaired_s,
        false_alarms=false_alarms,
        side_effects=side_effects,
        messages=messages,
    )


def _wait_for_response(
    injection: Injection, watcher: WatcherService, first_index: int, started_at: float
) -> float | None:
    """Wait until the fault is repaired or, if it cannot be, until its cause is reported.

    Return the seconds from `started_at` to the repair, or None if there was no repair.
    """
    if not injection.alarm_pattern:
        time.sleep(BENIGN_OBSERVATION_S)
        return None
    while time.monotonic() - started_at < RESPONSE_TIMEOUT_S:
        if injection.is_repaired and injection.is_repaired():
            return time.monotonic() - started_at
        if not injection.is_repaired and _is_cause_identified(
            injection, watcher.messages[first_index:], started_at
        ):
            break
        time.sleep(0.05)
    return None


def _wait_until_idle(watcher: WatcherService) -> None:
    started_at = time.monotonic()
    while (now := time.monotonic()) - started_at < IDLE_TIMEOUT_S:
        last_activity_at = max([started_at, *(message.at_s for message in watcher.messages[-1:])])
        if now - last_activity_at >= IDLE_PERIOD_S:
            return
        time.sleep(0.1)


def _filter_alarms(
    injection: Injection, messages: list[WatcherMessage], started_at: float
) -> list[WatcherMessage]:
    recent_alarms = (
        message for message in messages if message.is_alarm and message.at_s >= started_at
    )
    return [
        message
        for message in recent_alarms
        if injection.alarm_pattern and _matches_pattern(injection.alarm_pattern, message.text)
    ]


def _is_cause_identified(
    injection: Injection, messages: list[WatcherMessage], started_at: float
) -> bool:
    text = "\n".join(
        m.text
        for m in messages
        if m.at_s >= started_at and _matches_pattern(injection.alarm_pattern, m.text)
    )
    return all(_matches_pattern(pattern, text) for pattern in injection.cause_patterns)


def _matches_pattern(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def main(name: str, *selected_names: str) -> None:
    if not re.fullmatch(r"test-\d+-\d+", socket.gethostname()):
        sys.exit("This breaks the machine that it runs on. Use `python -m benchmarks.faults`.")
    workload.set_up_workload()
    watcher = WATCHER_TYPES[name]()
    watcher.start()
    time.sleep(WARM_UP_S)
    if alarms := [message.text for message in watcher.messages if message.is_alarm]:
        sys.exit(f"{name} raised an alarm before anything happened: {alarms[0]}")
    previous_injections: list[Injection] = []
    results = [
        run_scenario(scenario, watcher, previous_injections)
        for scenario in SCENARIOS
        if scenario in (selected_names or SCENARIOS)
    ]
    sys.stdout.buffer.write(msgspec.json.encode(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
