"""Converts a Monit control file, and accounts for each of its statements."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from autoops.admin.monit.connections import convert_host
from autoops.admin.monit.document import (
    Document,
    Table,
    format_comment,
    format_duration,
    validate_toml,
)
from autoops.admin.monit.files import convert_file
from autoops.admin.monit.includes import ControlFileReader
from autoops.admin.monit.processes import convert_process
from autoops.admin.monit.programs import convert_program
from autoops.admin.monit.resources import convert_filesystem, convert_network, convert_system
from autoops.admin.monit.settings import convert_settings
from autoops.admin.monit.statements import (
    INTEGER,
    Check,
    Outcome,
    Statement,
    UnsupportedError,
    group_checks,
    split_statements,
)
from autoops.codec import escape_control_characters
from autoops.errors import ConfigError
from autoops.model import FrozenStruct

MAX_CHECK_COUNT = 2000
MAX_STATEMENT_COUNT = 15_000

_CONVERTERS: dict[str, Callable[[Check, Document, int], None]] = {
    "process": convert_process,
    "program": convert_program,
    "host": convert_host,
    "system": convert_system,
    "filesystem": convert_filesystem,
    "device": convert_filesystem,
    "network": convert_network,
    "file": convert_file,
    "directory": convert_file,
    "fifo": convert_file,
}
_REASONS_BY_KEYWORD = {
    "group": "autoops has no groups",
    "alert": "receivers are global; see [notify]",
    "noalert": "receivers are global; see [notify]",
}


class StatementResult(FrozenStruct, frozen=True):
    file: str
    line: int
    check: str
    """The name of the check that contains the statement, or ""."""
    statement: str
    """An excerpt without secrets."""
    outcome: Outcome
    reason: str

    def format_line(self) -> str:
        context = f" (in {self.check})" if self.check else ""
        return escape_control_characters(
            f"{self.file}:{self.line}: {self.outcome}: {self.statement}{context}: {self.reason}"
        )


class ImportResult(FrozenStruct, frozen=True):
    summary: str
    config: str
    """The TOML text, which ends with the listed statements as comments."""
    statements: list[StatementResult]


def convert_control_file(file: Path) -> ImportResult:
    """Return a configuration that loads, and the outcome of every statement. Change nothing."""
    reader = ControlFileReader()
    statements = split_statements(reader.read_tokens(file))
    checks = group_checks(statements)
    if not (checks or reader.includes or any(s.keyword == "set" for s in statements)):
        raise ConfigError(f"{file} has no set, check or include statement; name a monitrc")
    if len(checks) > MAX_CHECK_COUNT or len(statements) > MAX_STATEMENT_COUNT:
        raise ConfigError(
            f"{file} exceeds the limit of {MAX_CHECK_COUNT:,} checks"
            f" and {MAX_STATEMENT_COUNT:,} statements"
        )
    document = Document()
    convert_settings(statements, document)
    for check in checks:
        _convert_check(check, document)
    _convert_dependencies(checks, document)
    if document.targets:
        document.add_table(
            "[network]",
            targets=document.targets,
            interval=format_duration(document.cycle_s),
            timeout=format_duration(document.target_timeout_s),
        )
    result = _build_result(file, document, [*reader.includes, *statements])
    try:
        validate_toml(result.config)
    except UnsupportedError as error:
        raise ConfigError(f"{file} cannot be converted: {error}") from None
    return result


def _convert_check(check: Check, document: Document) -> None:
    first_table_index, first_target_index = len(document.tables), len(document.targets)
    try:
        if check.kind not in _CONVERTERS:
            raise UnsupportedError("the type of check is not known")
        interval_s = _take_interval(check, document)
        check.header.outcome = Outcome.CONVERTED
        check.is_passive = _take_passive_mode(check)
        _CONVERTERS[check.kind](check, document, interval_s)
        _convert_cron_schedules(check, document, document.tables[first_table_index:])
        tables = document.tables[first_table_index:]
        validate_toml("".join(table.format_toml() for table in tables))
    except UnsupportedError as error:
        del document.tables[first_table_index:], document.targets[first_target_index:]
        document.services_by_check_name.pop(check.name, None)
        _reject_check(check, str(error))
        return
    if reason := next((table.disabled_reason for table in tables if table.disabled_reason), ""):
        _reject_check(check, f"the table is commented out: {reason}")
    for statement in check.find_statements(*_REASONS_BY_KEYWORD):
        if statement.outcome is None:
            statement.reject(_REASONS_BY_KEYWORD[statement.keyword])


def _reject_check(check: Check, reason: str) -> None:
    check.header.reject(reason)
    for statement in check.body:
        if statement.outcome is not Outcome.NOT_CONVERTED:
            statement.reject("its check is not converted")


def _take_passive_mode(check: Check) -> bool:
    """Return whether the check's `mode` forbids repairs."""
    is_passive = False
    for statement in check.find_statements("mode"):
        with statement.record_outcome():
            is_passive = statement.take_value().lower() != "active"
    return is_passive


def _take_interval(check: Check, document: Document) -> int:
    """Return the number of seconds between two runs of the check in Monit."""
    cycle_count = 1
    for statement in check.find_statements("every"):
        if texts := statement.take_tokens(INTEGER, "cycles?"):
            with statement.record_outcome():
                cycle_count = max(1, int(texts[0]))
                if check.kind != "program":
                    statement.add_note("it sets durations and probe intervals, not all checks")
    return cycle_count * document.cycle_s


def _convert_cron_schedules(check: Check, document: Document, tables: Sequence[Table]) -> None:
    """Ensure that autoops runs and repairs nothing at a time that Monit's schedule excludes."""
    for statement in check.find_statements("every", "not"):
        if statement.outcome is not None:
            continue
        statement.take_tokens("every")
        expression = statement.take_value()
        subjects = [table.keys["name"] for table in tables if table.header == "[[service]]"]
        if statement.keyword == "not" and subjects:
            with statement.record_outcome():
                keys = {"start": expression, "for": "1m", "subjects": subjects}
                document.add_table("[[maintenance]]", **keys)
            continue
        statement.reject("autoops checks at all times, so a repair needs approval")
        for table in tables:
            if check.kind == "program":
                table.disabled_reason = "a [[check]] cannot follow a cron schedule"
            elif "restart_on" in table.keys or "repair_command" in table.keys:
                table.keys["repair"] = "ask"


def _convert_dependencies(checks: Sequence[Check], document: Document) -> None:
    tables = document.services_by_check_name
    graph: dict[str, list[str]] = {name: [] for name in tables}
    for check in checks:
        for statement in check.find_statements("depend", "depends"):
            if statement.outcome is not None:
                continue
            names = [token.text for token in statement.remaining_tokens]
            statement.remaining_tokens.clear()
            with statement.record_outcome():
                accepted_names = [
                    name
                    for name in names
                    if check.name in graph
                    and name in graph
                    and not _is_reachable(graph, name, check.name)
                ]
                reason = "depends_on links only services, without cycles"
                if not accepted_names:
                    raise UnsupportedError(reason)
                if accepted_names != names:
                    statement.add_note(f"only {', '.join(accepted_names)}: {reason}")
                graph[check.name] += accepted_names
    for name, dependencies in graph.items():
        if dependencies:
            tables[name].keys["depends_on"] = sorted({tables[d].keys["name"] for d in dependencies})


def _is_reachable(graph: dict[str, list[str]], source: str, target: str) -> bool:
    visited_names, pending_names = set(), [source]
    while pending_names:
        if (name := pending_names.pop()) not in visited_names:
            visited_names.add(name)
            pending_names += graph[name]
    return target in visited_names


def _build_result(file: Path, document: Document, statements: list[Statement]) -> ImportResult:
    results = []
    for statement in statements:
        outcome, token = statement.finalize_outcome(), statement.tokens[0]
        results.append(
            StatementResult(
                escape_control_characters(str(token.file)),
                token.line_number,
                statement.check_name,
                statement.format_excerpt(),
                outcome,
                "; ".join(dict.fromkeys(statement.reasons)),
            )
        )
    results.sort(key=lambda result: (result.file, result.line))
    counts = Counter(result.outcome for result in results)
    summary = "Statements: " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome)
    blocks = [
        format_comment([f"Imported from {file}"]),
        *(table.format_toml() for table in document.tables),
        format_comment([*format_listed_lines(results), summary]),
    ]
    return ImportResult(summary, "\n".join(blocks), results)


def format_listed_lines(results: Sequence[StatementResult]) -> list[str]:
    """Return one line for each statement that was not converted exactly."""
    return [result.format_line() for result in results if result.outcome is not Outcome.CONVERTED]
