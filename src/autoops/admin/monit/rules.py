"""Parses `if TEST then ACTION`, and the programs that a check names."""

import re
from dataclasses import dataclass

from autoops.admin.monit.statements import (
    ANY,
    INTEGER,
    NUMBER,
    Check,
    Statement,
    UnsupportedError,
)

GREATER = ">|>=|gt|ge|greater|more|older"
LESS = "<|<=|lt|le|less|newer"
EQUAL = "=|==|eq|equal"
PERCENT = "%|percent"
_FAILURE_COUNT = "[1-5]?[0-9]|6[0-4]"  # Monit's limit; a larger number belongs to the test
_ACTIONS = ("alert", "restart", "start", "stop", "unmonitor", "timeout")
SIZE_UNIT = "[kmg]?b|(?:kilo|mega|giga)?bytes?"


@dataclass(eq=False)
class Rule:
    statement: Statement
    """Its remaining tokens are those of the test, and the options of the action."""
    action: str
    command: list[str]
    """The program of an `exec` action."""

    @property
    def is_restart(self) -> bool:
        return self.action == "restart"

    def take_cycle_count(self) -> int:
        """Return the number of cycles that the test must fail. Take the test's numbers first."""
        texts = self.statement.take_tokens(_FAILURE_COUNT, INTEGER, "cycles?")
        if texts and texts[0] != texts[1]:
            self.statement.add_note(f"the {texts[0]} failures must be consecutive")
        texts = texts or self.statement.take_tokens(INTEGER, "cycles?")
        return max(1, int(texts[0])) if texts else 1

    def take_quantity(self, operator: str, total_bytes: int) -> tuple[float, float]:
        """Return the size or percentage after `operator`, both in bytes and in percent."""
        if texts := self.statement.take_tokens(operator, NUMBER, PERCENT):
            return float(texts[1]) * total_bytes / 100, float(texts[1])
        size_bytes = self.take_size(operator)
        return size_bytes, 100 * size_bytes / max(total_bytes, 1)

    def take_size(self, operator: str) -> int:
        if not (texts := self.statement.take_tokens(operator, NUMBER, SIZE_UNIT)):
            raise UnsupportedError("only an upper limit with a unit is converted")
        return round(float(texts[1]) * 1024.0 ** "bkmg".index(texts[2][0].lower()))

    def take_percent(self) -> float:
        if not (texts := self.statement.take_tokens(GREATER, NUMBER, PERCENT)):
            raise UnsupportedError("only an upper limit in percent is converted")
        return float(texts[1])

    def note_alert_only(self) -> None:
        if self.action != "alert":
            self.statement.add_note(f'autoops alerts instead of the action "{self.action}"')

    def note_no_delay(self) -> None:
        if (cycle_count := self.take_cycle_count()) > 1:
            self.statement.add_note(f"autoops does not wait for {cycle_count} cycles")


def parse_rules(check: Check) -> list[Rule]:
    rules = []
    for statement in check.find_statements("if"):
        _remove_recovery_action(statement)
        if texts := statement.take_tokens("then", "exec|execute", ANY):
            rules.append(Rule(statement, "exec", _take_exec_command(statement, texts[2])))
        elif (action := statement.take_value("then").lower()) in _ACTIONS:
            rules.append(Rule(statement, action, []))
        else:
            statement.reject("the test has no valid action")
    return rules


def take_command(statement: Statement, *keywords: str) -> list[str]:
    """Return the arguments after `keywords`. `as uid` becomes a call of `runuser`."""
    statement.take_tokens("=")
    return _build_command(statement.take_value(*keywords), statement)


def _take_exec_command(statement: Statement, text: str) -> list[str]:
    """Return the program of an `exec` action. Its `uid` and `gid` are not those of the test."""
    keywords = [token.keyword for token in statement.tokens]
    option_tokens = statement.tokens[keywords.index("then") :]
    options = Statement([], [t for t in statement.remaining_tokens if t in option_tokens])
    del statement.remaining_tokens[
        len(statement.remaining_tokens) - len(options.remaining_tokens) :
    ]
    command = _build_command(text, options)
    if options.remaining_tokens:
        statement.add_note("the action is not repeated")
    return command


def _build_command(text: str, statement: Statement) -> list[str]:
    # Monit groups words with single quotes, and knows no other shell syntax.
    arguments = [quoted or word for quoted, word in re.findall(r"'([^']*)'(?!\S)|(\S+)", text)]
    user, group = statement.take_value("uid"), statement.take_value("gid")
    if not arguments or not (user or group):
        return arguments
    group_options = ["-g", group] if group else []
    return ["/sbin/runuser", "-u", user or "root", *group_options, "--", *arguments]


def _remove_recovery_action(statement: Statement) -> None:
    keywords = [token.keyword for token in statement.remaining_tokens]
    if "else" in keywords:
        del statement.remaining_tokens[keywords.index("else") :]
        if keywords[-1] != "alert":  # autoops always sends the resolution
            statement.add_note("the action after else is not run")
