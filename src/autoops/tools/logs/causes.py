"""Extracts the message from a log line, for the start of a finding's summary."""

import re

from autoops.tools.logs.envelopes import unwrap_line
from autoops.tools.logs.levels import DATE_WORD, find_level

_VALUE = r'"((?:[^"\\]|\\.)*+)'
_MESSAGE_FIELD = re.compile(
    rf'(?:"(?:msg|message|short_message|@mt?|event)": ?|\bmsg=){_VALUE}', re.IGNORECASE
)
_ERROR_FIELD = re.compile(rf'(?:"err(?:or)?": ?|\berr(?:or)?=){_VALUE}')
_TRUNCATED_DOCKER_RECORD = re.compile(rf'\{{"log": ?{_VALUE}')
_CSV_FIELD = re.compile(r'(?<=,)"((?:[^"]|"")++)')
# Both prefix patterns can match an empty string, so their first match is always at the start.
_TIMESTAMP = re.compile(rf"(?:\[?(?:{DATE_WORD},?|\d[\d:.,/TZ+-]*+|[+-]\d++)\]?\s++)*+")
_PREFIX = re.compile(
    r"(?:[\s:|,!>\"-]++|\[[^\[\]]*+\]"
    r"|\d++#\d++:|\*\d++ |\d++ +---|\d\d:[\d:.]++ +\d++ "  # nginx, Spring and glog
    r"|\S+\.\w+:\d+\]?\s|[\w$]++(?:(?:\.|::?)[\w$<>]++)++ +[-:] "  # a source line or a logger
    r")*+"
)


def extract_message(line: str) -> str:
    """Return `line` without its timestamp, level and logger. `line` may be truncated."""
    text = unwrap_line(line).text
    if record := _TRUNCATED_DOCKER_RECORD.match(text):
        text = record[1].replace('\\"', '"').replace("\\t", " ")
    if message := _MESSAGE_FIELD.search(text):
        error = _ERROR_FIELD.search(text)
        cause = f"{message[1]}: {error[1]}" if error else message[1]
        return cause.replace('\\"', '"') or text
    if level_match := find_level(text):
        if field := _CSV_FIELD.match(text, level_match[1]):
            return field[1].replace('""', '"')
        return _PREFIX.sub("", text[level_match[1] :], count=1) or text
    return _TIMESTAMP.sub("", text, count=1) or text
