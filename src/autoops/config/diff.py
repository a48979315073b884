"""Formats the difference between two versions of the configuration file, without secrets."""

import json
import re
from contextlib import suppress
from difflib import unified_diff
from pathlib import Path

from autoops.codec import escape_control_characters
from autoops.config.loader import parse
from autoops.config.secrets import collect_secrets
from autoops.errors import ConfigError
from autoops.redact import MASK, redact

_MAX_INPUT_LINE_COUNT = 10_000  # difflib takes quadratic time
_MAX_LINE_COUNT, _MAX_LINE_LENGTH = 200, 500
_URL_AFTER_SCHEME = re.compile(r"""(?<=://)[^\s"']+""")
_PROBE_LINE = re.compile(r"(?i)[-+ ][\s#]*probe\s*=")


def format_diff(old_data: bytes, new_data: bytes, path: Path) -> str:
    """Return a bounded unified diff. It is empty if only the encoding or line endings differ."""
    old_lines, new_lines = _decode_lines(old_data), _decode_lines(new_data)
    if len(old_lines) + len(new_lines) > _MAX_INPUT_LINE_COUNT:
        return f"not compared: the two versions have over {_MAX_INPUT_LINE_COUNT:,} lines"
    secrets = _find_secrets(old_data, path) | _find_secrets(new_data, path)
    lines = list(unified_diff(old_lines, new_lines, "before", "after", n=2, lineterm=""))
    redacted_lines = [_redact_line(line, secrets) for line in lines[:_MAX_LINE_COUNT]]
    return "\n".join(redacted_lines + ["..."] * (len(lines) > _MAX_LINE_COUNT))


def _decode_lines(data: bytes) -> list[str]:
    return data.decode(json.detect_encoding(data), "replace").splitlines()


def _find_secrets(data: bytes, path: Path) -> set[str]:
    """Return each line of each secret, because a diff can show part of a multi-line string."""
    with suppress(ConfigError):  # an earlier release may have accepted `data`
        return {
            line for secret in collect_secrets(parse(data, path)) for line in secret.splitlines()
        }
    return set()


def _redact_line(line: str, secrets: set[str]) -> str:
    if not _PROBE_LINE.match(line):  # a receiver's URL is a secret, even in a comment
        line = _URL_AFTER_SCHEME.sub(MASK, line)
    return escape_control_characters(redact(line, secrets)[:_MAX_LINE_LENGTH].expandtabs(4))
