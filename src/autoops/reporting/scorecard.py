"""Summarizes the drill results, and lists the faults that were never drilled."""

from collections import defaultdict
from itertools import product
from pathlib import Path

from autoops.codec import escape_control_characters
from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.host import atomic_write
from autoops.model import FrozenStruct
from autoops.state import proofs
from autoops.state.drill_results import DrillResult
from autoops.tools.faults.registry import DRILL_DESCRIPTIONS, FAULTS, find_fault_class
from autoops.units import Duration, Timestamp, format_count

FILE_NAME = "redteam-scorecard.md"
MAX_RESULT_COUNT = 1000
HEADERS = (
    "Drill",
    "Scope",
    "Last",
    "Passed",
    "Detected in",
    "Recovered in",
    "Downtime",
    "When",
    "Response",
)
SCOPE_NOTES = {
    DrillScope.CANARY: (
        "A pass on a canary proves that the checks, the playbooks and the guard work on this"
        " machine. A canary has its own limits and short minimum durations, so it proves"
        " nothing about the machine's thresholds, your services and rules, or whether alerts"
        " reach anyone."
    ),
    DrillScope.HOST: (
        "A pass in scope host proves that the machine's own threshold, service or log was"
        " monitored, with the configuration at the time of the drill."
    ),
}


class DrillStatistics(FrozenStruct, frozen=True):
    """The results of one fault in one scope or service. Only scored runs are counted."""

    fault: str
    scope: DrillScope
    last: DrillResult
    """The last scored run, or the last run if none was scored."""
    runs: int
    passed: int
    median_detect_s: float | None
    median_recover_s: float | None
    service: str | None
    median_downtime_s: float | None

    def format_cells(self) -> tuple[str, ...]:
        """Return the table row, in the order of `HEADERS`."""
        return (
            self.last.title,
            self.scope,
            self.last.outcome,
            f"{self.passed} of {self.runs}",
            format_seconds(self.median_detect_s),
            format_seconds(self.median_recover_s),
            format_seconds(self.median_downtime_s),
            f"{self.last.at.to_local_datetime():%Y-%m-%d %H:%M}",
            format_detail(self.last),
        )


class Scorecard(FrozenStruct, frozen=True):
    at: Timestamp
    summary: str
    drills: tuple[DrillStatistics, ...]
    never_drilled: dict[DrillScope, tuple[str, ...]]
    meaning: dict[DrillScope, str]

    def list_notes(self) -> list[str]:
        drilled_scopes = {statistics.scope for statistics in self.drills if statistics.runs}
        return [
            *(text for scope, text in self.meaning.items() if scope in drilled_scopes),
            *(f"{s.last.title}: {s.last.note}." for s in self.drills if s.last.note),
            *(
                f"Never drilled in scope {scope}: {', '.join(names)}."
                for scope, names in self.never_drilled.items()
                if names
            ),
        ]


def list_results(ctx: Context, limit: int) -> list[DrillResult]:
    """Return the last `limit` results, preceded by the proofs of services that are older."""
    results = ctx.store.records.list_latest(DrillResult, limit)
    proven_results = (proof.result for proof in proofs.list_proofs(ctx))
    return [result for result in proven_results if result not in results] + results


def build_scorecard(ctx: Context) -> Scorecard:
    results = list_results(ctx, MAX_RESULT_COUNT)
    results_by_drill = defaultdict[tuple[str, str, str], list[DrillResult]](list)
    for result in results:
        results_by_drill[result.scope, result.service or "", result.fault].append(result)
    service_names = sorted({result.service or "" for result in results})
    all_statistics = [
        _compute_statistics(name, scope, fault_results)
        for scope, service_name, name in product(DrillScope, service_names, DRILL_DESCRIPTIONS)
        if (fault_results := results_by_drill.get((scope, service_name, name)))
    ]
    last_scored_results = [s.last for s in all_statistics if s.runs]
    drilled = {(result.fault, result.scope) for result in last_scored_results}
    never_drilled = {
        scope: tuple(f for f in FAULTS if (f, scope) not in drilled and find_fault_class(f, scope))
        for scope in DrillScope
    }
    passed_count = sum(not result.is_failure for result in last_scored_results)
    summary = (
        f"{passed_count} of {format_count(len(last_scored_results), 'drill')} passed when last run"
    )
    if residue_count := sum(not result.clean for result in results):
        summary += f"; {format_count(residue_count, 'run')} left something behind"
    summary = summary if results else "No drill has been run; start with `autoops drill`"
    return Scorecard(ctx.now().wall, summary, tuple(all_statistics), never_drilled, SCOPE_NOTES)


def write_scorecard(ctx: Context) -> Path:
    scorecard, path = build_scorecard(ctx), ctx.home.reports_dir / FILE_NAME
    rows = [
        HEADERS,
        ("---",) * len(HEADERS),
        *(statistics.format_cells() for statistics in scorecard.drills),
    ]
    table = "\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)
    blocks = [
        "# Red team scorecard",
        f"{scorecard.summary}. Written {scorecard.at.to_local_datetime():%Y-%m-%d %H:%M}.",
        *([table, "Times are medians, measured from the injection."] if scorecard.drills else []),
        *scorecard.list_notes(),
    ]
    if not ctx.read_only:
        atomic_write.write(path, "\n\n".join(blocks) + "\n", mode=0o640)
    return path


def format_seconds(value: float | None) -> str:
    return "-" if value is None else str(Duration(value))


def format_headline(result: DrillResult) -> str:
    downtime = "" if result.downtime_s is None else f"; down for {Duration(result.downtime_s)}"
    return f"{result.title}: {result.outcome}; {format_detail(result)}{downtime}"


def format_detail(result: DrillResult) -> str:
    """Return why the drill did not pass, or else the actions of the response."""
    actions = dict.fromkeys(result.response)
    action_labels = [f"{a} x{n}" if (n := result.response.count(a)) > 1 else a for a in actions]
    return result.reason or ", ".join(action_labels) or "no alarm"


def _compute_statistics(
    fault: str, scope: DrillScope, results: list[DrillResult]
) -> DrillStatistics:
    scored_results = [result for result in results if result.is_scored]
    return DrillStatistics(
        fault,
        scope,
        last=(scored_results or results)[-1],
        runs=len(scored_results),
        passed=sum(not result.is_failure for result in scored_results),
        median_detect_s=_compute_median([result.detect_s for result in scored_results]),
        median_recover_s=_compute_median([result.recover_s for result in scored_results]),
        service=results[0].service,
        median_downtime_s=_compute_median([result.downtime_s for result in scored_results]),
    )


def _compute_median(values: list[float | None]) -> float | None:
    sorted_values = sorted(value for value in values if value is not None)
    middle_index = len(sorted_values) // 2
    return (
        round((sorted_values[middle_index] + sorted_values[~middle_index]) / 2, 3)
        if sorted_values
        else None
    )


def _escape_markdown(cell: str) -> str:
    """Escape `cell`. A quoted log line must not become a link, a tag or another column."""
    return "".join(f"\\{c}" if c in "\\|<>[]`*&" else c for c in escape_control_characters(cell))
