"""Finds the level in the header of a log line, and ignores level names in its message."""

import re

from autoops.tools.logs.json_levels import get_json_level
from autoops.tools.logs.level_names import LEVEL_KEYS, LEVELS_BY_NAME, LogLevel

_MAX_HEADER_CHARS = 4096
_MAX_COLUMN_COUNT = 5
"""Plain words, such as host, process and logger names, that may precede a level."""
_LEVELS_BY_LETTER = dict.fromkeys("EFC", LogLevel.ERROR) | {
    "W": LogLevel.WARNING,
    "D": LogLevel.DEBUG,
    "I": LogLevel.INFO,
    "N": LogLevel.INFO,
}

DATE_WORD = (
    r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
    r"|[AP]M|UTC|[A-Z]{2,3}T)"
)
_DATE_WORD = re.compile(f"{DATE_WORD},?")
_PRIORITY = re.compile(r"<([0-9]{1,3})>")
_POSTGRESQL_CSV = re.compile(
    r'\d{4}-[^,]++,(?:(?:(?:"[^"]*+")++|[^,"]*+),){10}([A-Z]++)\d?,[0-9A-Z]{5},'
)
_QUOTED = r'"(?:[^"\\]|\\.)*+"?'
_TOKEN = re.compile(
    r"[\w./@-]++\[\d+\]:"  # a syslog tag
    r"|\[[^\[\]]*+\]"
    r'|\{\s*"'  # the start of JSON
    # A request with its query, which IIS puts in a separate column, or another URL with a query.
    r"|(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) /\S*+(?: [^\s=]++=[^\s\"]*+(?!\"))?"
    r'|[^\s|\[\]"?]*+\?[^\s"]++'
    rf'|(?:[^\s|\[\]"]++|{_QUOTED})++'
)
_GLOG = re.compile(r"([IWEF])(?:[0-9]{4}(?:[0-9]{4})? \d\d:\d\d|! )")
# ERROR, ERROR:root:text, ERR!, <error>, production.ERROR:, 12:00:00,123:ERROR:text
_WORD = re.compile(r"[<(*]?(?:[\w.-]+\.|[\d:,.TZ+-]+[:,;-])?([A-Za-z]+)(?:([:;,!>)*]).*)?")
_COLUMN_END = re.compile(r"\t| *\|| {2}| [-\[:]|\[")
_COLUMN_STARTS = ("\t", "|", "| ", " - ")
_PROSE_WORD = re.compile(
    r"(?i:an?|the|for|to|in|of|on|at|is|are|was|has|no|not|with|without|as|from|by|and|or|set"
    r"|got|found|level|state|status|[a-z]{3,}ed)"
)
_TIMESTAMP = re.compile(r"\[?\d{4}[-/][\d/:., TZ+-]{14,}\]? ")
# In "error count is 0" and "alert sent", the first word is part of the message.
_NOUN_PHRASE_END = re.compile(
    r" (?:count|rate|log|page|report|handl|level|budget|threshold|limit|queue|track|monitor"
    r"|correct|check|summary|path|section|rule|manager|sent|resolved|cleared|=)"
)


def find_level(line: str) -> tuple[LogLevel, int] | None:
    """Return the first level that `line` states, and the index at which the rest begins."""
    if priority := _PRIORITY.match(line):
        return LogLevel.ERROR if int(priority[1]) % 8 <= 3 else LogLevel.INFO, priority.end()
    if (row := _POSTGRESQL_CSV.match(line)) and (level := LEVELS_BY_NAME.get(row[1].lower())):
        return level, row.end()
    word_count, is_prose = 0, False
    for index, token in enumerate(_TOKEN.finditer(line, 0, _MAX_HEADER_CHARS)):
        text, level, end = token[0], None, token.end()
        is_header = word_count <= (2 if is_prose else _MAX_COLUMN_COUNT)
        if text[0] == "{" and text[-1] == '"':
            level = get_json_level(line[token.start() :]) if word_count <= 1 else None
            return (level, token.start()) if level else None
        if text[0] == "[":
            level = _parse_bracketed_level(text[1:-1]) if is_header else None
        elif "=" in text and (key := text.partition("=")[0].lower()) in LEVEL_KEYS:
            name = text[len(key) + 1 :].strip("\"',").lower()
            level = (
                None if is_prose and "=" not in line[: token.start()] else LEVELS_BY_NAME.get(name)
            )
        elif not word_count and (glog := _GLOG.match(line, token.start())):
            level = _LEVELS_BY_LETTER[glog[1]]
        elif is_header and (word := _WORD.fullmatch(text)):
            level = _parse_level_word(token, word, word_count, is_prose)
            end = token.start() + word.end(1)
        if level:
            return level, end
        if text[-1] == ":" and word_count <= 1 and index <= 6:
            word_count, is_prose = 0, False  # the end of a syslog header
        elif text.rstrip(":,.").isalpha() and not _DATE_WORD.fullmatch(text):
            word_count += 1
            is_prose = is_prose or bool(_PROSE_WORD.fullmatch(text))
    return None


def _parse_level_word(
    token: re.Match[str], word: re.Match[str], word_count: int, is_prose: bool
) -> LogLevel | None:
    if not (level := LEVELS_BY_NAME.get(word[1].lower())):
        return None
    line, start, end = token.string, token.start(), token.end()
    if word[1].isupper() and word[1] != "FAIL":
        is_column = word_count <= 1 or (not is_prose and any(map(str.isdigit, line[:start])))
        return level if is_column or (word[2] == ":" and word_count <= 2) else None
    if word_count > 2:
        starts_column = line.endswith(_COLUMN_STARTS, 0, start)
        return level if starts_column and _COLUMN_END.match(line, end) else None
    if line.endswith(("PHP Fatal ", "PHP Parse ", "fatal "), 0, start):
        return level
    if token[0].startswith(("daemon.", "kern.", "user.", "auth", "cron.", "local")):
        return level  # syslog's facility.level
    is_delimited = word[2] in (":", ">") or _COLUMN_END.match(line, end)
    if level is not LogLevel.ERROR:
        return level if is_delimited or not word_count else None
    if is_delimited:
        return level if not word_count or not word[2] or line.endswith("  ", 0, start) else None
    follows_timestamp = token[0] == word[1].lower() and _TIMESTAMP.fullmatch(line, 0, start)
    return level if follows_timestamp and not _NOUN_PHRASE_END.match(line, end) else None


def _parse_bracketed_level(text: str) -> LogLevel | None:
    """Parse `[error]`, `[core:error]`, `[E]`, `[12:00:00 ERR]` or `[main/ERROR]`."""
    text = text.strip(" ")
    if text in _LEVELS_BY_LETTER:
        return _LEVELS_BY_LETTER[text]
    if text == "System":  # MySQL's level for what it always logs
        return LogLevel.INFO
    if "://" in text or "?" in text or text.startswith("/"):
        return None
    names = [text.rpartition(":")[2], *filter(str.isupper, re.split(r"[\s:/|]+", text))]
    return next(filter(None, (LEVELS_BY_NAME.get(name.lower()) for name in names)), None)
