"""The result of each scenario, and its formatting as Markdown tables."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WatcherMessage:
    """An alert, or an entry in a watcher's own log."""

    at_s: float
    is_alarm: bool
    """Whether the message reports a failure that the watcher acts on or alerts about."""
    text: str


@dataclass(frozen=True)
class ScenarioResult:
    """The result of one scenario. Times are in seconds from the start of the injection."""

    scenario: str
    is_fault: bool
    is_repairable: bool
    detected_s: float | None
    is_cause_identified: bool
    repaired_s: float | None
    false_alarms: list[str]
    side_effects: list[str]
    messages: list[WatcherMessage]


def format_tables(
    autoops_results: list[ScenarioResult], monit_results: list[ScenarioResult]
) -> str:
    """Return Markdown tables of the faults, and of false alarms and side effects."""
    pairs = list(zip(autoops_results, monit_results, strict=True))
    columns = ("detected", "cause named", "repaired")
    fault_rows = [
        ["Fault", *(f"{name}: {column}" for name in ("autoops", "Monit") for column in columns)],
        *(
            [f"`{a.scenario}`", *_format_cells(a), *_format_cells(b)]
            for a, b in pairs
            if a.is_fault
        ),
    ]
    side_effect_rows = [
        ["Scenario", "autoops", "Monit"],
        *(
            [f"`{a.scenario}`", _format_side_effects(a), _format_side_effects(b)]
            for a, b in pairs
            if not a.is_fault
            or a.false_alarms
            or a.side_effects
            or b.false_alarms
            or b.side_effects
        ),
    ]
    return "\n\n".join(map(_format_table, (fault_rows, side_effect_rows)))


def format_transcript(results: list[ScenarioResult]) -> str:
    lines = []
    for result in results:
        lines.append(f"==== {result.scenario}: {_format_side_effects(result)}")
        lines += [f"{m.at_s:6.2f} {'!' if m.is_alarm else ' '} {m.text}" for m in result.messages]
    return "\n".join(lines) + "\n"


def _format_cells(result: ScenarioResult) -> list[str]:
    repair_cell = _format_duration(result.repaired_s) if result.is_repairable else "n/a"
    return [
        _format_duration(result.detected_s),
        "yes" if result.is_cause_identified else "**no**",
        repair_cell,
    ]


def _format_duration(seconds: float | None) -> str:
    return "**no**" if seconds is None else f"{seconds:.1f} s"


def _format_side_effects(result: ScenarioResult) -> str:
    descriptions = ["**false alarm**"] * bool(result.false_alarms)
    descriptions += [f"**changed {resource}**" for resource in result.side_effects]
    return ", ".join(descriptions) or "no false alarm"


def _format_table(rows: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])
