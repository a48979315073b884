"""Rewrites a parser error as a message with the key, the problem and the likely fix."""

import re
from enum import Enum
from tomllib import TOMLDecodeError
from typing import Any

from msgspec import inspect

from autoops.config.root import Config
from autoops.errors import find_close_match
from autoops.redact import redact

_TYPE_NAMES = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list in [brackets]",
    "object": "a table",
}


def format_syntax_error(error: TOMLDecodeError) -> str:
    error_message, line = str(error), error.doc.split("\n")[error.lineno - 1].strip()
    if "\\" in line:
        hint = r"; put text with backslashes in single quotes, as in 'C:\temp' or '\d+'"
    elif re.search("[\u201c\u201d\u2018\u2019]", line):
        hint = '; replace its curly quotes with plain " ones'
    elif re.search("[\u3000\u00a0]", line):
        hint = "; replace its full-width or no-break space with a plain one"
    elif "Invalid value" in error_message or "Expected newline" in error_message:
        hint = (
            '; text and amounts with a unit need quotes, as in "5m"; true and false are lower case'
        )
    elif "twice" in error_message or "overwrite" in error_message:
        hint = "; set each key once, and write a table that repeats with [[double brackets]]"
    else:
        hint = ""
    # The line may be a receiver's URL, which is a secret as a whole.
    redacted_line = redact(re.sub(r"://.*", "://...", line))[:120]
    return f"{error_message}{hint}" + (f"\n  {redacted_line}" if redacted_line else "")


def format_validation_error(error_message: str, document: dict[str, Any]) -> str:
    detail, _, path = error_message.partition(" - at `$")
    location, type_info = _resolve_key_path(path, document)
    if match := re.fullmatch(r"Object contains unknown field `(.*)`", detail, re.DOTALL):
        keys = [field.encode_name for field in getattr(type_info, "fields", ())]
        detail = f'unknown key "{match[1]}"; {_format_suggestion(match[1], keys)}'
        if (
            location
            and not find_close_match(match[1], keys)
            and match[1] in Config.__struct_fields__
        ):
            detail = f'"{match[1]}" does not belong in this table; move it to the top of the file'
    elif match := re.fullmatch(r"Object missing required field `(.*)`", detail):
        detail = f'"{match[1]}" is missing; add it'
    elif isinstance(type_info, inspect.EnumType) and issubclass(type_info.cls, Enum):
        word = detail.removeprefix("Invalid enum value ").strip("'")
        choices = [str(choice.value) for choice in type_info.cls]
        problem = f'"{word}" is not a valid value; ' if "Invalid enum" in detail else ""
        detail = problem + _format_suggestion(word, choices)
    elif match := re.fullmatch(r"Expected `(\w+).*`, got `(\w+)`", detail):
        expected_type, actual_type = (_TYPE_NAMES.get(name, name) for name in match.groups())
        detail = f"expected {expected_type}, not {actual_type}"
        if match.groups() == ("array", "object"):
            detail = f"this table can repeat, so write it with double brackets: [[{location}]]"
        elif location.endswith("command") and match[2] == "str":
            detail += '; no shell is used, so list each argument separately: ["python3", "app.py"]'
    return f"{location}: {detail}" if location else detail


def _format_suggestion(word: str, choices: list[str]) -> str:
    match = find_close_match(word, choices)
    return f'did you mean "{match}"?' if match else f"use one of: {', '.join(choices)}"


def _resolve_key_path(path: str, document: dict[str, Any]) -> tuple[str, inspect.Type]:
    """Return `path` as users read it, and the type of the value at `path`.

    For example, `.service[0].probe` becomes `service "nginx".probe`.
    """
    location = ""
    value: Any = document
    type_info: Any = inspect.type_info(Config)
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        if key:
            value = value[key]
            type_info = next(field.type for field in type_info.fields if field.encode_name == key)
            location += f".{key}"
        else:
            value, type_info = value[int(index)], type_info.item_type
            if isinstance(value, dict):
                label = value.get("name") or value.get("path")
                location += f' "{label}"' if label else f" {int(index) + 1}"
        if isinstance(type_info, inspect.UnionType):
            type_info = type_info.types[0]
    return location.lstrip("."), type_info
