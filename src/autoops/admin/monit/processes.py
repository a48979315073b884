"""Converts `check process`."""

import os
import shlex
from contextlib import closing, suppress
from dataclasses import dataclass

import psutil

from autoops.admin.monit.connections import (
    CONNECTION_KEYWORD,
    ConnectionTest,
    add_target,
    parse_connection_test,
)
from autoops.admin.monit.document import Document, Table, format_duration
from autoops.admin.monit.programs import (
    Program,
    add_repair_command,
    parse_programs,
)
from autoops.admin.monit.rules import GREATER, Rule, parse_rules
from autoops.admin.monit.statements import INTEGER, Check, UnsupportedError
from autoops.errors import HostError
from autoops.host import services
from autoops.host.services import ServiceManager, ServicePhase

_MIN_PROBE_FAILURES = 3


@dataclass
class UnitState:
    """What this machine's service manager reports about a unit."""

    phase: ServicePhase | None = None
    """None if no service manager answers."""
    process_count: int = 1
    core_count: int = 1
    """The number of cores that Monit counts as 100%: one for each thread of the main process."""


def convert_process(check: Check, document: Document, interval_s: int) -> None:
    programs, rules = parse_programs(check), parse_rules(check)
    is_repairable = not check.is_passive and bool({"start", "restart"} & programs.keys())
    restarts_crash = _convert_existence_rules(rules) and is_repairable
    can_start = _take_onreboot(check, document)
    connection_tests = []
    for rule in rules:
        if rule.statement.has_keyword(CONNECTION_KEYWORD):
            with rule.statement.record_outcome():
                connection_tests.append(parse_connection_test(rule, "localhost"))
    start_program = programs.get("start") or programs.get("restart")
    unit_name = start_program.unit_name if start_program else ""
    state = _read_unit_state(unit_name or check.name)
    if not start_program and state.phase is ServicePhase.RUNNING:
        unit_name = check.name
    if not unit_name or document.has_named_table("[[service]]", unit_name):
        table = _add_process_check(check, document, interval_s)
        if start_program and restarts_crash and can_start:
            with start_program.statement.record_outcome():
                add_repair_command(table, start_program.command)
                start_program.statement.add_note("it runs at most three times an hour")
    else:
        table = _add_service(check, document, unit_name, state)
        _convert_unit_programs(programs, table)
        if is_repairable and (reason := services.get_protection_reason([unit_name])):
            check.header.add_note(f"autoops never restarts {unit_name}, since {reason}")
            is_repairable = False
        restart_triggers = ["crashed"] if restarts_crash else []
        if connection_tests:
            # Prefer a test that restarts, and then one that speaks a protocol.
            connection_tests.sort(
                key=lambda test: (not test.rule.is_restart, test.url.startswith(("tcp", "unix")))
            )
            restart_triggers += _set_probe(
                connection_tests.pop(0), table, interval_s, is_repairable
            )
        if is_repairable:
            table.keys["restart_on"] = restart_triggers
            table.keys["restart_stopped"] = restarts_crash and can_start
            if start_program and table.keys["restart_stopped"]:
                _note_restart_stopped(start_program, state)
        else:
            table.keys["repair"] = "never"
        _convert_limits(rules, table, state, interval_s)
    for test in connection_tests:
        with test.rule.statement.record_outcome():
            add_target(test, document)


def _convert_existence_rules(rules: list[Rule]) -> bool:
    """Return whether Monit starts the process when it is not running."""
    actions = []
    for rule in rules:
        if rule.statement.take_tokens("not", "exists?") or rule.statement.take_tokens("nonexists?"):
            with rule.statement.record_outcome():
                actions.append(rule.action)
                rule.note_no_delay()
                if rule.action not in ("restart", "start"):
                    rule.note_alert_only()
        elif rule.statement.has_keyword("exists?"):
            raise UnsupportedError("autoops has no check that a process is not running")
    return not actions or bool({"restart", "start"} & set(actions))


def _take_onreboot(check: Check, document: Document) -> bool:
    """Return whether Monit starts a process that was never started."""
    can_start = document.can_start_on_boot
    for statement in check.find_statements("onreboot"):
        with statement.record_outcome():
            if not (can_start := statement.take_value().lower() == "start"):
                statement.add_note("a stopped service is reported, and is not started")
    return can_start


def _read_unit_state(name: str) -> UnitState:
    unit_state = UnitState()
    with suppress(HostError, OSError, psutil.Error), closing(ServiceManager()) as manager:
        state = manager.get_state(name)
        unit_state.phase = state.phase
        unit_state.process_count = len(manager.list_pids(state))
        if state.pid:
            thread_count = psutil.Process(state.pid).num_threads()
            unit_state.core_count = min(thread_count, os.cpu_count() or 1)
    return unit_state


def _add_process_check(check: Check, document: Document, interval_s: int) -> Table:
    """Add a `[[check]]` for a process without a unit. A daemon cannot be a command service."""
    if pid_file := check.header.take_value("pidfile|path"):
        condition = f'read -r pid <{shlex.quote(pid_file)}; [ ! -d "/proc/${{pid:-0}}" ]'
    elif pattern := check.header.take_value("match|matching"):
        # The shell's own command line contains the pattern.
        condition = f'pids=$(exec pgrep -f -- {shlex.quote(pattern)}); [ "${{pids:-$$}}" = $$ ]'
    else:
        raise UnsupportedError("the check has neither pidfile nor matching")
    check.header.add_note("it names no systemd unit of its own, so a [[check]] tests the process")
    return document.add_shell_check(check.name, condition, "the process is not running", interval_s)


def _add_service(check: Check, document: Document, unit_name: str, state: UnitState) -> Table:
    check.header.take_value("pidfile|path|match|matching")
    if state.phase is ServicePhase.MISSING:
        check.header.add_note(f"this machine has no unit {unit_name}, which autoops will report")
    table = document.add_named_table("[[service]]", unit_name)
    document.services_by_check_name[check.name] = table
    return table


def _convert_unit_programs(programs: dict[str, Program], table: Table) -> None:
    for keyword, program in programs.items():
        with program.statement.record_outcome():
            if program.unit_name != table.keys["name"]:
                raise UnsupportedError(f"autoops controls the unit {table.keys['name']} instead")
            if program.timeout_s:
                key = "stop_timeout" if keyword == "stop" else "start_timeout"
                table.keys[key] = format_duration(program.timeout_s)


def _note_restart_stopped(program: Program, state: UnitState) -> None:
    program.statement.add_note(
        "the unit is stopped now, and autoops will start it even after `monit stop`"
        if state.phase is ServicePhase.STOPPED
        else "autoops undoes `systemctl stop` without waiting for a cycle; see `autoops pause`"
    )


def _set_probe(test: ConnectionTest, table: Table, interval_s: int, can_restart: bool) -> list[str]:
    """Make `test` the service's probe, and return the findings that must cause a restart."""
    table.keys |= {
        "probe": test.url,
        **test.probe_keys,
        "probe_interval": format_duration(interval_s),
        "probe_timeout": format_duration(test.timeout_s),
    }
    if test.cycle_count > 1:
        table.keys["probe_failures"] = failure_count = max(test.cycle_count, _MIN_PROBE_FAILURES)
        duration = format_duration((failure_count - 1) * interval_s)
        test.rule.statement.add_note(
            f"autoops repeats a failed probe each second for about {duration}"
        )
    if not (test.rule.is_restart and can_restart):
        test.rule.note_alert_only()
        return []
    if test.has_extra_errors:
        test.rule.statement.add_note("only a missing answer causes a restart; an error alerts")
        return ["hung"]
    return ["hung", "probe_error"]


def _convert_limits(rules: list[Rule], table: Table, state: UnitState, interval_s: int) -> None:
    limit_rules: dict[Rule, int] = {}
    for rule in rules:
        statement = rule.statement
        if texts := statement.take_tokens(INTEGER, "restarts?", INTEGER, "cycles?"):
            with statement.record_outcome():
                table.keys["max_restarts"] = int(texts[0])
                table.keys["restart_window"] = format_duration(int(texts[2]) * interval_s)
                if rule.action not in ("timeout", "unmonitor"):
                    statement.add_note("at the limit, autoops alerts and stops restarting")
        elif statement.outcome is None and statement.has_keyword("(?:total)?(?:cpu|mem|memory)"):
            with statement.record_outcome():
                _set_resource_limit(rule, table, state)
                limit_rules[rule] = rule.take_cycle_count() * interval_s
    for rule, duration_s in limit_rules.items():
        table.keys["limit_for"] = format_duration(max(limit_rules.values()))
        if duration_s < max(limit_rules.values()):
            rule.statement.add_note(f"both limits share limit_for = {table.keys['limit_for']}")


def _set_resource_limit(rule: Rule, table: Table, state: UnitState) -> None:
    statement = rule.statement
    can_restart = table.keys.get("repair") != "never"
    if can_restart and not rule.is_restart:
        raise UnsupportedError("max_cpu and max_memory would restart the service")
    is_total = statement.has_keyword("total.*")
    if not is_total and state.process_count > 1:
        raise UnsupportedError(f"autoops would add up all {state.process_count} processes")
    statement.take_tokens("total")
    key = "max_cpu" if statement.take_tokens("(?:total)?cpu") else "max_memory"
    if key in table.keys:
        raise UnsupportedError(f"an earlier test has set {key}")
    if key == "max_cpu":
        table.keys[key] = f"{rule.take_percent() * state.core_count:g}%"
        statement.add_note("max_cpu is a percentage of one core, for all processes together")
    else:
        statement.take_tokens("(?:total)?mem(?:ory)?")
        size_bytes, _ = rule.take_quantity(GREATER, psutil.virtual_memory().total)
        table.keys[key] = f"{size_bytes / 2**20:.10g}MiB"
        if not is_total:
            statement.add_note("max_memory applies to all processes together")
    if not can_restart:
        rule.note_alert_only()
