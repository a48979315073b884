"""Fourteen faults and four harmless events that resemble faults, under autoops and under Monit.

Each watcher gets its own disposable host with the same `workload`. `scenarios` injects the faults
and imports nothing from autoops. `runner` evaluates both watchers by the same rules.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor

import msgspec

from benchmarks.faults.results import ScenarioResult
from benchmarks.measurement import ResultRow
from tests.hosts.base import REPO
from tests.hosts.fixtures import boot_linux_host

WATCHER_NAMES = ("autoops", "Monit")


def run_scenarios(watcher: str, *scenario_names: str) -> list[ScenarioResult]:
    """Run the named scenarios, or all of them, in a fresh host."""
    with boot_linux_host() as host:
        command = ("python", "-m", "benchmarks.faults.runner", watcher, *scenario_names)
        return msgspec.json.decode(
            host.get_output(*command, cwd=REPO, timeout_s=900), type=list[ScenarioResult]
        )


def compare_watchers(*scenario_names: str) -> tuple[list[ScenarioResult], list[ScenarioResult]]:
    """Run both watchers concurrently, so that other load affects them equally."""
    with ThreadPoolExecutor() as pool:
        autoops_results, monit_results = pool.map(
            lambda watcher: run_scenarios(watcher, *scenario_names), WATCHER_NAMES
        )
    return autoops_results, monit_results


def measure(scale: int = 1) -> list[ResultRow]:
    """The faults have one size, so `scale` is ignored."""
    del scale
    return build_summary_rows(*compare_watchers())


def build_summary_rows(
    autoops_results: list[ScenarioResult], monit_results: list[ScenarioResult]
) -> list[ResultRow]:
    fault_count = sum(o.is_fault for o in autoops_results)
    repairable_count = sum(o.is_repairable for o in autoops_results)
    predicates_by_label = {
        f"Faults missed, of {fault_count}": lambda o: o.is_fault and o.detected_s is None,
        f"Causes not named, of {fault_count}": lambda o: o.is_fault and not o.is_cause_identified,
        f"Faults not repaired, of {repairable_count}": lambda o: (
            o.is_repairable and o.repaired_s is None
        ),
        f"False alarms, in {len(autoops_results)} scenarios": lambda o: bool(o.false_alarms),
        f"Unrelated resources changed, in {len(autoops_results)} scenarios": lambda o: bool(
            o.side_effects
        ),
    }
    rows = [
        ResultRow(
            label,
            "cases",
            sum(map(is_failure, autoops_results)),
            "Monit",
            sum(map(is_failure, monit_results)),
            max_value=0,
        )
        for label, is_failure in predicates_by_label.items()
    ]
    pairs = [
        (a.repaired_s, b.repaired_s) for a, b in zip(autoops_results, monit_results, strict=True)
    ]
    if repaired_pairs := [pair for pair in pairs if None not in pair]:
        autoops_median_s, monit_median_s = map(statistics.median, zip(*repaired_pairs, strict=True))
        rows.append(
            ResultRow(
                f"Median repair of the {len(repaired_pairs)} both repair",
                "s",
                autoops_median_s,
                "Monit",
                monit_median_s,
            )
        )
    return rows
