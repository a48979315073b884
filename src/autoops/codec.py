"""Converts typed values to and from JSON, for the store and for `--json`.

It uses `json` for the text, because msgspec rejects the lone surrogates that represent the bytes of
a file name that is not UTF-8.
"""

import json
from pathlib import PurePath
from typing import Any

import msgspec

from autoops.units import Timestamp


def to_builtins(value: object) -> Any:
    """Convert `value` to dicts, lists, strings and numbers."""
    return msgspec.to_builtins(value, enc_hook=_encode_custom_type, str_keys=True)


def from_builtins[T](value: object, value_type: type[T]) -> T:
    return msgspec.convert(value, value_type, dec_hook=_decode_custom_type, str_keys=True)


def encode(value: object, *, indent: int | None = None) -> str:
    return json.dumps(to_builtins(value), indent=indent, separators=None if indent else (",", ":"))


def decode[T](text: str | bytes, value_type: type[T]) -> T:
    return from_builtins(json.loads(text), value_type)


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, which could control a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _encode_custom_type(value: object) -> object:
    if isinstance(value, Timestamp | PurePath | str):
        return str(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    raise NotImplementedError(type(value))


def _decode_custom_type(value_type: Any, value: object) -> object:
    return (
        value_type.parse(value)
        if isinstance(value, str) and hasattr(value_type, "parse")
        else value_type(value)
    )
