"""Replaces the secrets in the text of a configuration file, and preserves its layout.

The result still loads. Each value that the operator must enter again contains `PLACEHOLDER`.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from autoops.config.loader import STRING_OR_COMMENT, parse
from autoops.config.secrets import collect_secrets
from autoops.redact import MASK, find_secret_spans

PLACEHOLDER = "REDACTED"

type _Span = tuple[int, int]

_TOKEN = re.compile(rf"(?P<header>(?m:^)[ \t]*\[[^\]#\n]*\])|{STRING_OR_COMMENT.pattern}")
_KEY_END = re.compile(r"[ \t]*[=.]")
_RECEIVER_KEYS = (("notify", "urls"), ("notify", "receiver", "url"))
_SHELL_OPTION = re.compile(r"-[a-z]{0,3}c|/c|-command", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:]{0,200}:(?P<secret>.{0,1000})@")
_QUERY_VALUE = re.compile(r"[?&](?:[^\s?&=]{0,200}=)?(?P<secret>[^\s&]++)")
_PASSWORD_PARAMETER = re.compile(r"(?i)[?&]password=(?P<secret>[^&]++)")
_REMOTE_URL_PATH = re.compile(
    r"\bhttps?://(?!(?:localhost|127\.0\.0\.1|\[::1])[:/])[^\s/]++/(?P<secret>[^\s\"']++)"
    r"|\b(?!https?:|postgres|mysql:|redis:|unix:|tcp:|file:)\w{1,30}://(?P<address>[^\s\"']++)"
)
_ANY_URL = re.compile(r"://(?P<secret>[^\s\"']++)")
_PASSWORD_OPTION = re.compile(
    r"(?<!\S)(?:-[pP] |-p(?![a-z]+(?!\S))|-[aAu] [^\s:]{1,100}:)"
    r"(?![-/]|[\d.:]{1,15}(?!\S))(?P<secret>\S++)"
)
_SNMP_OPTION = re.compile(r"\bcheck_(?:snmp|if).{0,300}? -[CAX] (?P<secret>\S++)")
_RANDOM_WORD = re.compile(
    r"(?<![\w+-])(?=[\w+-]{0,200}?(?:\d[A-Za-z]{1,40}\d|[a-z]\d{1,9}[A-Za-z]{1,40}[A-Z\d]"
    r"|[A-Z][a-z]{0,20}\d|[A-Za-z]\d{4}))(?P<secret>\w[\w+-]{9,}+)"
)
"""A word whose mix of letters and digits is typical of a token, unlike `shop-web-1`."""
_FILE_PATH = re.compile(r"(?<![^\s=\"'])(?:/|[A-Za-z]:\\)\S++")
_VARIABLE_VALUE = re.compile(r"\b[A-Z][A-Z\d_]{1,100}\"?[ \t]{0,40}=[ \t]{0,40}(?P<secret>.+)")
_SECRET_TOPIC = re.compile(
    r"pass(?:w|phrase|code|e?\b)|secret|token|credential|kennwort|contraseña|senha|пароль|密码"
    r"|(?<![a-z])(?:pwd?|pin|psk|(?:api)?key|login|auth|env)(?![a-z])",
    re.IGNORECASE,
)


def redact_config(data: bytes, config_path: Path) -> str:
    """Return the text of `data` without secrets. Raise `ConfigError` if `data` does not load."""
    redactor = _Redactor(collect_secrets(parse(data, config_path)))
    text = data.decode(json.detect_encoding(data))
    strings: list[re.Match[str]] = []

    def replace_with_index(token: re.Match[str]) -> str:
        if token["header"] or token[0].startswith("#") or _KEY_END.match(text, token.end()):
            return token[0]
        strings.append(token)
        return f'"{len(strings) - 1}"'

    # With an index in place of each string, the parser tells which key each string belongs to.
    replacements = {}
    for keys, indexes in _list_strings(tomllib.loads(_TOKEN.sub(replace_with_index, text)), ()):
        values = [tomllib.loads(f"value = {strings[index][0]}")["value"] for index in indexes]
        redacted_values = redactor.redact_values(keys, values)
        for index, value, redacted in zip(indexes, values, redacted_values, strict=True):
            if redacted != value:
                literal = json.dumps(redacted, ensure_ascii=False).replace("\x7f", r"\u007f")
                replacements[strings[index].start()] = literal

    def redact_token(token: re.Match[str]) -> str:
        if token[0].startswith("#"):
            return redactor.redact_comment(token[0])
        return replacements.get(token.start(), token[0])

    return _TOKEN.sub(redact_token, text)


def list_placeholder_lines(text: str) -> list[int]:
    """Return the numbers of the lines on which a secret must be entered again."""
    return [number for number, line in enumerate(text.split("\n"), 1) if PLACEHOLDER in line]


def _list_strings(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[int]]]:
    """Yield each key whose value is a string or a list of strings, with those as numbers."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _list_strings(item, (*keys, key.lower().replace("-", "_")))
        return
    items = value if isinstance(value, list) else [value]
    yield keys, [int(item) for item in items if isinstance(item, str)]
    for table in (item for item in items if isinstance(item, dict)):
        yield from _list_strings(table, keys)


class _Redactor:
    def __init__(self, known_secrets: Iterable[str]) -> None:
        self._known_secrets = {
            line for secret in known_secrets for line in secret.splitlines() if line.strip()
        }
        # A password such as "postgres" must not alter the names and paths that contain that word.
        self._random_secrets = set(filter(_RANDOM_WORD.search, self._known_secrets))
        self._receiver_numbers = count(1)

    def redact_values(self, keys: tuple[str, ...], values: list[str]) -> list[str]:
        if "env" not in keys and keys[-1].endswith("command"):
            return list(self._redact_command(values))
        return [self._redact_value(keys, value) for value in values]

    def redact_comment(self, comment: str) -> str:
        """Mask the whole comment if it mentions a secret, because prose has no fixed syntax."""
        text = comment.removesuffix("\r")
        # Spaces for the punctuation make a commented-out array look like a command line.
        words = re.sub(r"""["'],\s*["']""", " ", text)
        if _SECRET_TOPIC.search(_ANY_URL.sub("", text)) or (
            words != text and any(self._find_in_command(_ANY_URL.sub("", words)))
        ):
            return f"# {MASK}{comment[len(text) :]}"
        spans = [*self._find_in_command(text), *_find_matches(text, _ANY_URL, _VARIABLE_VALUE)]
        return _mask_spans(text, spans, MASK) + comment[len(text) :]

    def _redact_value(self, keys: tuple[str, ...], value: str) -> str:
        if "env" in keys[:-1]:
            return value and PLACEHOLDER
        if keys in _RECEIVER_KEYS:
            # Apprise rejects this scheme. With the original one, it might send to a public topic.
            scheme = re.match(r"(?:\w{1,20}(?=://))?", value)
            return f"{PLACEHOLDER}://{scheme and scheme[0]}-{next(self._receiver_numbers)}"
        if keys == ("notify", "heartbeat"):
            return value and f"https://{PLACEHOLDER}.invalid/"
        spans = [*_find_occurrences(value, self._random_secrets)]
        if keys[-1] == "databases":  # the other parameters are a fixed set without secrets
            spans += _find_matches(value, _URL_PASSWORD, _PASSWORD_PARAMETER)
        elif "://" in value or keys[-1] == "restic":
            spans += _find_in_address(value, is_repository=keys[-1] == "restic")
        elif keys[-1] == "probe_contains":
            spans += self._find_in_command(value)
        return _mask_spans(value, spans, PLACEHOLDER)

    def _redact_command(self, arguments: list[str]) -> Iterator[str]:
        spans, start, is_script = [*self._find_in_command(" ".join(arguments))], 0, False
        for argument in arguments:
            end = start + len(argument)
            # A password may contain spaces, so it ends with its argument, except in a script.
            argument_spans = [
                (max(first, start) - start, (min(last, end) if is_script else end) - start)
                for first, last in spans
                if first < end and last > start
            ]
            yield _mask_spans(argument, argument_spans, PLACEHOLDER)
            start, is_script = end + 1, bool(_SHELL_OPTION.fullmatch(argument))

    def _find_in_command(self, text: str) -> Iterator[_Span]:
        yield from find_secret_spans(text)
        yield from _find_occurrences(text, self._known_secrets)
        yield from _find_matches(text, _REMOTE_URL_PATH, _PASSWORD_OPTION, _SNMP_OPTION)
        yield from _find_matches(
            _FILE_PATH.sub(lambda path: " " * len(path[0]), text), _RANDOM_WORD
        )
        for url in _ANY_URL.finditer(text):
            for first, last in _find_matches(url[0], _QUERY_VALUE):
                yield url.start() + first, url.start() + last


def _find_in_address(address: str, *, is_repository: bool) -> Iterator[_Span]:
    """Yield the spans of the password, of query values, and of tokens in an HTTP path."""
    yield from _find_matches(address, _URL_PASSWORD, _QUERY_VALUE)
    yield from find_secret_spans(address)
    if not is_repository and (origin := re.match(r"(?i)https?://[^/]*", address)):
        path_spans = _find_matches(address, _RANDOM_WORD)
        yield from (span for span in path_spans if span[0] >= origin.end())


def _find_matches(text: str, *patterns: re.Pattern[str]) -> Iterator[_Span]:
    return (m.span(m.lastgroup or 0) for pattern in patterns for m in pattern.finditer(text))


def _find_occurrences(text: str, secrets: Iterable[str]) -> Iterator[_Span]:
    for secret in filter(text.__contains__, secrets):
        yield from (match.span() for match in re.finditer(re.escape(secret), text))


def _mask_spans(text: str, spans: Iterable[_Span], mask: str) -> str:
    """Replace each span with `mask`. Spans that overlap become one."""
    parts: list[str] = []
    offset = 0
    for start, end in sorted(spans):
        if start > offset or not parts:
            parts += [text[offset:start], mask]
        offset = max(offset, end)
    return "".join(parts) + text[offset:]
