"""Finds the level of a JSON log record."""

import re
from typing import Any

import msgspec

from autoops.tools.logs.level_names import LEVEL_KEYS, LEVELS_BY_NAME, LogLevel

_METADATA_KEYS = (
    *("record", "log", "logging", "logger", "meta", "_meta", "metadata", "@metadata", "event"),
    *("fields", "@fields", "attributes", "labels", "jsonpayload"),
)
"""Objects that describe the record itself. A level in any other object is the program's data."""
_MAX_DEPTH = 3
_LEVEL_FIELD = re.compile(r'"(?:level|levelname|severity)": ?(?:"(\w+)"|([1-6]0)\b)', re.ASCII)


def decode_fields(text: str) -> dict[str, Any] | None:
    """Return the fields of the JSON object `text` by lowercase key, or None if it is invalid."""
    try:
        return _lowercase_keys(msgspec.json.decode(text, type=dict))
    except msgspec.DecodeError, RecursionError:
        return None


def get_json_level(text: str) -> LogLevel | None:
    if (fields := decode_fields(text)) is not None:
        return _get_object_level(fields, _MAX_DEPTH)
    # The record is truncated, or other text follows it.
    if not (field := _LEVEL_FIELD.search(text)):
        return None
    return (
        LEVELS_BY_NAME.get(field[1].lower())
        if field[1]
        else _convert_numeric_level(int(field[2]), {})
    )


def _get_object_level(fields: dict[str, Any], depth: int) -> LogLevel | None:
    for key in LEVEL_KEYS:
        value = fields.get(key)
        for name in value.values() if isinstance(value, dict) else (value,):
            if isinstance(name, str) and (level := LEVELS_BY_NAME.get(name.lower())):
                return level
    if type(number := fields.get("level")) is int:
        return _convert_numeric_level(number, fields)
    # MongoDB, and the journal's export format.
    if fields.get("s") in ("E", "F") or fields.get("priority") in ("0", "1", "2", "3"):
        return LogLevel.ERROR
    for key in _METADATA_KEYS if depth else ():
        if isinstance(nested_fields := fields.get(key), dict) and (
            level := _get_object_level(_lowercase_keys(nested_fields), depth - 1)
        ):
            return level
    return None


def _convert_numeric_level(number: int, fields: dict[str, Any]) -> LogLevel:
    if "short_message" in fields:  # GELF uses syslog priorities
        error_numbers: tuple[int, ...] = (0, 1, 2, 3)
    elif "reqid" in fields and number < 10:  # Nextcloud
        error_numbers = (3, 4)
    else:  # pino and bunyan
        error_numbers = (50, 60)
    return LogLevel.ERROR if number in error_numbers else LogLevel.INFO


def _lowercase_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in fields.items()}
