"""The reference server's 200 events under autoops and under Monit, in parallel hosts."""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measurement import ResultRow
from benchmarks.reference.monit import MonitWatcher
from tests.reference import events, rules, timeline
from tests.reference.runner import run_sequences
from tests.reference.trace import Interval, Mode, Trace
from tests.reference.watcher import AutoopsWatcher

_SHARED_CHECKS = {
    "Hosts that did not complete": rules.check_completion,
    "Outages missed": rules.check_alert_deadlines,
    "False pages": rules.check_routine_work,
}


def measure(scale: int = 1) -> list[ResultRow]:
    """The sequence has one size, so `scale` is ignored."""
    del scale
    autoops_traces, monit_traces = run_both_watchers(events.generate_sequences(), events.SEED)
    print_violations(autoops_traces, monit_traces)
    return build_rows(autoops_traces, monit_traces)


def run_both_watchers(sequences: list[list[str]], seed: int) -> list[list[Trace]]:
    """Return the traces of autoops and Monit, which run concurrently under the same load."""
    with ThreadPoolExecutor() as pool:
        return list(
            pool.map(
                lambda watcher_type: run_sequences(sequences, seed, Mode.RUN, watcher_type),
                (AutoopsWatcher, MonitWatcher),
            )
        )


def print_violations(autoops_traces: list[Trace], monit_traces: list[Trace]) -> None:
    """Print the violations that the result rows count to standard error."""
    results = [("autoops", trace, rules.find_violations(trace)) for trace in autoops_traces]
    results += [
        ("Monit", trace, [v for check in _SHARED_CHECKS.values() for v in check(trace)])
        for trace in monit_traces
    ]
    for watcher, trace, violations in results:
        if violations:
            print(f"== {watcher}\n{timeline.format_failure(trace, violations)}", file=sys.stderr)


def build_rows(autoops_traces: list[Trace], monit_traces: list[Trace]) -> list[ResultRow]:
    rows = []
    for label, check in _SHARED_CHECKS.items():
        autoops_value, monit_value = (
            sum(1 for trace in traces for _ in check(trace))
            for traces in (autoops_traces, monit_traces)
        )
        rows.append(ResultRow(label, "cases", autoops_value, "Monit", monit_value, max_value=0))
    downtimes = _get_repair_downtimes(autoops_traces, monit_traces)
    for label, prefix, target_ratio in (
        ("faults", "", 2),
        ("kills", "kill-", None),
        ("freezes", "freeze-", None),
    ):
        if pairs := [pair for name, *pair in downtimes if name.startswith(prefix)]:
            autoops_value, monit_value = map(statistics.median, zip(*pairs, strict=True))
            row_label = f"Median time to repair, {len(pairs)} {label}"
            rows.append(
                ResultRow(
                    row_label, "s", autoops_value, "Monit", monit_value, target_ratio=target_ratio
                )
            )
    violated_rules = [v.rule for trace in autoops_traces for v in rules.find_violations(trace)]
    return rows + [
        ResultRow(f"Violations of rule {rule}", "cases", violated_rules.count(rule), max_value=0)
        for rule in range(1, 7)
    ]


def _get_repair_downtimes(
    autoops_traces: list[Trace], monit_traces: list[Trace]
) -> list[tuple[str, float, float]]:
    """Return each fault that either watcher repaired, with its downtime under each watcher."""
    downtimes = []
    for traces in zip(autoops_traces, monit_traces, strict=True):
        if any(trace.error for trace in traces):
            continue
        for pair in zip(*(trace.events for trace in traces), strict=True):
            if any(map(rules.is_repaired_by_watcher, traces, pair, strict=True)):
                autoops_value, monit_value = (
                    trace.get_downtime_s(Interval(event.start, event.recovered_at))
                    for trace, event in zip(traces, pair, strict=True)
                )
                downtimes.append((pair[0].name, autoops_value, monit_value))
    return downtimes
