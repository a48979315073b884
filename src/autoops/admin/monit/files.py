"""Converts `check file`, `check directory` and `check fifo`."""

import glob
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from autoops.admin.monit.document import Document, Table, format_duration
from autoops.admin.monit.includes import MAX_INPUT_BYTES
from autoops.admin.monit.rules import EQUAL, GREATER, LESS, Rule, parse_rules
from autoops.admin.monit.statements import INTEGER, Check, Statement, UnsupportedError
from autoops.admin.monit.tokens import decode_text
from autoops.config.logs import LogConfig
from autoops.errors import ConfigError, format_error

_TIMESTAMP = "time|timestamp|mtime"
_ATTRIBUTE = "perm|permission|uid|gid"
_SECONDS_BY_UNIT = {"seconds?|s": 1, "minutes?|m": 60, "hours?|h": 3600, "days?": 86400}
_STATIC_PATH = re.compile(r"/(?:etc|usr|s?bin|lib\w*|boot)/")
_LOG_PATH = re.compile(r"/logs?/|\.log$")
_VOLATILE_PATH = re.compile(
    r"/(?:var|logs?|run|data)/|\.(?:log|db|pid|cache)$"
    r"|^/etc/(?:resolv\.conf|adjtime|hosts\.deny|passwd|g?shadow|group)$"
)
_JOB_GRACE_S = 60


@dataclass
class FileConverter:
    check: Check
    document: Document
    interval_s: int
    path: str
    is_static: bool
    """The file's content is not expected to change."""
    watch: Table | None = None
    log: Table | None = None

    def convert_rule(self, rule: Rule) -> None:
        statement = rule.statement
        statement.take_tokens("modification|modify")
        if statement.has_keyword("content|match"):
            self._add_log_patterns(statement)
        elif statement.has_keyword(f"checksum|{_ATTRIBUTE}|changed"):
            self._add_watch(statement)
        elif statement.take_tokens(_TIMESTAMP):
            self._add_age_test(statement)
        elif statement.take_tokens("size"):
            is_minimum = statement.has_keyword(LESS)
            size_bytes = rule.take_size(LESS if is_minimum else GREATER)
            operator, comparison = ("-lt", "smaller") if is_minimum else ("-gt", "larger")
            condition = f'[ "$(stat -Lc %s {shlex.quote(self.path)})" {operator} {size_bytes} ]'
            self.add_shell_check(condition, f"the file is {comparison} than {size_bytes} bytes")
        elif statement.take_tokens("not", "exists?") or statement.take_tokens("nonexists?"):
            self.add_existence_check()
        elif statement.take_tokens("exists?"):
            self.add_shell_check(f"[ -e {shlex.quote(self.path)} ]", "the path exists")
        else:
            raise UnsupportedError("autoops has no equivalent")
        rule.note_no_delay()
        rule.note_alert_only()

    def add_shell_check(self, condition: str, message: str) -> None:
        self.document.add_shell_check(self.check.name, condition, message, self.interval_s)

    def add_existence_check(self) -> None:
        self.add_shell_check(f"[ ! -e {shlex.quote(self.path)} ]", "the path does not exist")

    def _add_watch(self, statement: Statement) -> None:
        is_directory = self.check.kind == "directory"
        if statement.has_keyword(_ATTRIBUTE):
            if not (self.is_static or is_directory):
                raise UnsupportedError("a [[watch]] would also report each change of the content")
            if not statement.take_tokens("changed", _ATTRIBUTE):
                statement.take_value("failed", _ATTRIBUTE)
                statement.add_note("the baseline is the current value, not the given one")
        elif statement.take_tokens("checksum"):
            statement.take_tokens("failed|changed")
            statement.take_tokens("md5|sha1")
            if statement.take_value("expect"):
                statement.add_note("the baseline is the current content, not the given checksum")
        elif self.is_static and statement.take_tokens("changed", f"{_TIMESTAMP}|ctime|size"):
            statement.add_note("autoops compares the content, mode and owner")
        else:
            raise UnsupportedError("a [[watch]] would report routine changes")
        if not self.watch:
            keys = {"ignore": ["*"]} if is_directory else {}
            self.watch = self.document.add_table("[[watch]]", path=self.path, **keys)

    def _add_log_patterns(self, statement: Statement) -> None:
        patterns = take_patterns(statement)
        if not self.log:
            self.log = self.document.add_table(
                "[[log]]",
                path=glob.escape(self.path),
                match=[],
                limit=1,
            )
        self.log.keys["match"] += patterns

    def _add_age_test(self, statement: Statement) -> None:
        for unit_pattern, unit_s in _SECONDS_BY_UNIT.items():
            if texts := statement.take_tokens(GREATER, INTEGER, unit_pattern):
                max_age_s = int(texts[1]) * unit_s
                break
        else:
            if not (texts := statement.take_tokens(GREATER, INTEGER)):
                raise UnsupportedError("only a maximum age is converted")
            max_age_s = int(texts[1])
        # A job also reports an output file that is empty or shrinks, as a marker or a log does.
        is_empty = os.path.isfile(self.path) and not os.path.getsize(self.path)
        if (
            self.check.kind == "file"
            and max_age_s > _JOB_GRACE_S
            and not (is_empty or _LOG_PATH.search(self.path))
        ):
            self.document.add_named_table(
                "[[job]]",
                self.check.name,
                output_file=self.path,
                schedule=format_duration(max_age_s),
                grace=format_duration(_JOB_GRACE_S),
            )
            statement.add_note(
                "a [[job]] also reports a file that is empty or suddenly far smaller"
            )
        else:
            age = f"$(($(date +%s) - $(stat -Lc %Y {shlex.quote(self.path)} || echo 0)))"
            message = f"not modified for {format_duration(max_age_s)}"
            self.add_shell_check(f"[ {age} -gt {max_age_s} ]", message)


def convert_file(check: Check, document: Document, interval_s: int) -> None:
    if not os.path.isabs(path := check.header.take_value("path")):
        raise UnsupportedError("the check needs an absolute path")
    rules = parse_rules(check)
    converter = FileConverter(check, document, interval_s, path, _is_static(check, path, rules))
    may_be_missing = any(
        rule.statement.has_keyword("exists?") and not rule.statement.has_keyword("not")
        for rule in rules
    )
    first_table_index = len(document.tables)
    for rule in rules:
        with rule.statement.record_outcome():
            converter.convert_rule(rule)
    for statement in check.find_statements("ignore"):
        with statement.record_outcome():
            if not converter.log:
                raise UnsupportedError("the check has no converted content test")
            patterns = take_patterns(statement)
            converter.log.keys.setdefault("ignore", []).extend(patterns)
    if len(document.tables) == first_table_index:
        converter.add_existence_check()
    if not (may_be_missing or os.path.exists(path)):
        for table in document.tables[first_table_index:]:
            table.disabled_reason = f"{path} does not exist on this machine"


def take_patterns(statement: Statement) -> list[str]:
    """Return the pattern of a content test, or the patterns in the file that it names."""
    if statement.has_keyword("not|!=|ne|notequal"):
        raise UnsupportedError("[[log]] cannot select the lines that do not match")
    pattern = statement.take_value("content", EQUAL) or statement.take_value("match|content")
    patterns = [pattern]
    if pattern.startswith("/") and os.path.isfile(pattern):
        try:
            with open(pattern, "rb") as file:
                text = decode_text(file.read(MAX_INPUT_BYTES), Path(pattern))
        except (OSError, ConfigError) as error:
            raise UnsupportedError(format_error(error)) from None
        patterns = list(filter(None, text.split("\n"))) or [""]
        statement.add_note("the patterns are copied from the file")
    # GNU's word boundaries are literal brackets in RE2.
    patterns = [
        re.sub(r"\\.", lambda escape: r"\b" if escape[0][1] in "<>" else escape[0], pattern)
        for pattern in patterns
    ]
    try:
        LogConfig(match=tuple(patterns))
    except ValueError:
        raise UnsupportedError("the pattern is not valid in RE2") from None
    return patterns


def _is_static(check: Check, path: str, rules: list[Rule]) -> bool:
    if check.kind != "file":
        return False
    if any(rule.statement.has_keyword("checksum") for rule in rules):
        return True
    if any(rule.statement.has_keyword(f"content|match|{GREATER}") for rule in rules):
        return False
    real_path = os.path.realpath(path)
    return bool(_STATIC_PATH.match(real_path)) and not _VOLATILE_PATH.search(real_path)
