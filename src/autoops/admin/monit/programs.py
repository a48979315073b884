"""Converts `check program`, and the start, stop and restart programs of any check."""

import re
from dataclasses import dataclass
from pathlib import Path

from autoops.admin.monit.document import Document, Table, format_duration
from autoops.admin.monit.rules import Rule, parse_rules, take_command
from autoops.admin.monit.statements import (
    INTEGER,
    PROGRAM_KEYWORDS,
    Check,
    Statement,
    UnsupportedError,
)
from autoops.config.plugins import MAX_TIMEOUT_S
from autoops.errors import HostError
from autoops.tools.plugins.runner import resolve_trusted_command

_TEST_OPERATORS = {
    "-ne": "!=|ne|notequal",
    "-eq": "=|==|eq|equal",
    "-gt": ">|gt|greater|more",
    "-ge": ">=|ge",
    "-lt": "<|lt|less",
    "-le": "<=|le",
}
_UNIT_COMMAND = re.compile(
    r"(?:\S*/)?(?:systemctl(?: --(?:no-block|quiet|system)| -q)* (?:re)?(?:start|stop) ([\w@.:-]+)"
    r"|(?:service |invoke-rc\.d |init\.d/)([\w@.:-]+) (?:re)?(?:start|stop))"
)
_WRAPPER_COMMAND = re.compile(r"^(?:(?:\S*/)?(?:sudo|env|(?:ba|da)?sh -l?c) )+")


@dataclass
class Program:
    statement: Statement
    command: list[str]
    timeout_s: int | None

    @property
    def unit_name(self) -> str:
        """The systemd unit, if the command does nothing but start or stop one; otherwise ""."""
        command_line = re.sub("^/sbin/runuser -u root (-g root )?-- ", "", " ".join(self.command))
        match = _UNIT_COMMAND.fullmatch(_WRAPPER_COMMAND.sub("", command_line))
        return re.sub(r"\.(?:service|sh)$", "", match[1] or match[2]) if match else ""


def parse_programs(check: Check) -> dict[str, Program]:
    """Return the programs by their keyword: start, stop or restart."""
    programs = {}
    for statement in check.find_statements(*PROGRAM_KEYWORDS):
        timeout_s = statement.take_timeout()
        programs[statement.keyword] = Program(statement, take_command(statement), timeout_s)
    return programs


def add_repair_command(table: Table, command: list[str]) -> None:
    """Set `repair_command`, or raise `UnsupportedError` if autoops would refuse to run it."""
    if reason := _get_refusal_reason(command):
        raise UnsupportedError(reason)
    table.keys["repair_command"] = command


def convert_program(check: Check, document: Document, interval_s: int) -> None:
    timeout_s = check.header.take_timeout() or int(MAX_TIMEOUT_S)
    if not (command := take_command(check.header, "path")):
        raise UnsupportedError("the check has no path")
    if timeout_s > MAX_TIMEOUT_S:
        timeout_s = int(MAX_TIMEOUT_S)
        check.header.add_note(f"the timeout is at most {timeout_s} s")
    rules, conditions = [], []
    for rule in parse_rules(check):
        with rule.statement.record_outcome():
            conditions.append(_take_status_condition(rule))
            rules.append(rule)
    if not rules:
        raise UnsupportedError("the check has no test of the exit code")
    table = document.add_named_table(
        "[[check]]",
        check.name,
        command=command,
        interval=format_duration(interval_s),
        timeout=format_duration(timeout_s),
    )
    table.disabled_reason = _get_refusal_reason(command)
    for rule in rules:
        # One repair_command serves every failure, so it cannot stand for one rule of several.
        can_repair = rule.take_cycle_count() == 1
        if not can_repair:
            rule.statement.add_note("autoops does not wait for several cycles")
        _convert_action(rule, check, table, can_repair and len(rules) == 1 and not check.is_passive)
    if conditions in (["-ne 0"], ["-gt 0"]) and "repair_command" not in table.keys:
        rules[0].statement.add_note("exit code 1 is a WARNING, 2 CRITICAL, and any other UNKNOWN")
        return
    test = " || ".join(f"[ $code {condition} ]" for condition in conditions)
    script = f'"$@"; code=$?; if {test}; then exit 2; fi'
    table.keys["command"] = ["/bin/sh", "-c", script, "sh", *command]


def _take_status_condition(rule: Rule) -> str:
    for test_operator, pattern in _TEST_OPERATORS.items():
        if texts := rule.statement.take_tokens("status", pattern, INTEGER):
            return f"{test_operator} {int(texts[2])}"
    raise UnsupportedError("only a comparison of the exit code is converted")


def _convert_action(rule: Rule, check: Check, table: Table, can_repair: bool) -> None:
    program = parse_programs(check).get("restart") if rule.is_restart and can_repair else None
    command = program.command if program else rule.command
    if not (can_repair and command):
        rule.note_alert_only()
        return
    try:
        add_repair_command(table, command)
    except UnsupportedError as error:
        rule.statement.add_note(f"autoops only alerts: {error}")
        return
    if program:
        program.statement.add_note("it runs at most three times an hour")
    else:  # Monit runs it once for each failure, and autoops would repeat it
        table.keys["repair"] = "ask"
        rule.statement.add_note("the program runs only after `autoops approve`")


def _get_refusal_reason(command: list[str]) -> str:
    if not command:
        return "the program is empty"
    try:
        resolve_trusted_command(command, Path("/"))
    except (HostError, OSError) as error:
        return str(error)
    return ""
