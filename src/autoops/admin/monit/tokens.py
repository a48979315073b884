"""Splits the text of a Monit control file into tokens."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autoops.errors import ConfigError

_TOKEN = re.compile(
    r"""
      (?P<space> [\s;,()]+ | \#.* | \\$ )
    | (?P<string> "[^"]*" | '[^']*' )
    | (?P<block> \{ (?: message:[^}]* | subject:[^}\n]* | \#.* | "[^"\n]*" | [^}] )*+ \}
               | http[ ]headers \s* \[ [^\]]* \]? )
    | (?P<word> [a-z]{1,10}://\S+ | [<>!=]= | [<>=%] | (?:program|start|stop|restart)(?==)
              | [^\s{}"';,()%]+ )
    | (?P<unbalanced> . )
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_INCLUDE_PATTERN = re.compile(r"""[ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|(\S+))""")
_SECRET_KEYWORDS = {"password", "secret", "allow", "send"}
# The word after one of these is a value, even if it is spelled like a keyword.
_VALUE_KEYWORDS = {*_SECRET_KEYWORDS, "username", "group", "uid", "euid", "gid", "interface"}
ELLIPSIS = "..."


@dataclass(frozen=True, slots=True, eq=False)
class Token:
    text: str
    """Without quotes."""
    keyword: str
    """The lower-case text, or "" for a token that can only be a value."""
    display_text: str
    """The text without anything that may be a secret."""
    file: Path
    line_number: int


def decode_text(data: bytes, file: Path) -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark. Read any other line as Latin-1."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    if b"\0" in data:
        raise ConfigError(f"{file} is a binary file, not a Monit control file")
    return "\n".join(map(_decode_line, data.removeprefix(codecs.BOM_UTF8).splitlines()))


def tokenize_text(text: str, file: Path) -> Iterator[Token]:
    """Yield the tokens. An `include` is one token, whose `text` is the glob pattern."""
    position, line_number = 0, 1
    previous_keywords = ("", "")
    while match := _TOKEN.match(text, position):
        start, position = match.span()
        if match.lastgroup == "unbalanced":
            raise ConfigError(f"{file}:{line_number}: unbalanced {match[0]}")
        if match.lastgroup != "space":
            token = _create_token(match, previous_keywords, file, line_number)
            if token.keyword == "include":
                argument = _INCLUDE_PATTERN.match(text, position)
                pattern = "".join(argument.groups("")) if argument else ""
                position = argument.end() if argument else position
                token = Token(pattern, "include", f"include {pattern}", file, line_number)
            yield token
            previous_keywords = (previous_keywords[1], token.keyword)
        line_number += text.count("\n", start, position)


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")


def _create_token(
    match: re.Match[str], previous_keywords: tuple[str, str], file: Path, line_number: int
) -> Token:
    text = match[0][1:-1] if match.lastgroup == "string" else match[0]
    is_value = (
        match.lastgroup != "word"
        or previous_keywords[1] in _VALUE_KEYWORDS
        or previous_keywords[0] == "check"
        or previous_keywords in (("depend", "on"), ("depends", "on"))
    )
    is_name = previous_keywords[0] == "check" or previous_keywords[1] in ("uid", "gid", "group")
    if previous_keywords[1] in _SECRET_KEYWORDS or match.lastgroup == "block":
        display_text = ELLIPSIS
    elif match.lastgroup == "string" and not is_name:
        # Of a string, show only a leading path: arguments and patterns may contain secrets.
        path = re.match(r"(/[\w./-]*)?", text)
        prefix = path[0] if path else ""
        display_text = f'"{prefix}{ELLIPSIS if prefix != text else ""}"'
    else:
        display_text = re.sub(r"(?<=://).*|(?<=\?).*|(?<=:)(?!//).*", ELLIPSIS, text, count=1)
    return Token(text, "" if is_value else text.lower(), display_text, file, line_number)
