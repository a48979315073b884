"""Filters what a model receives: redacts secrets, omits diffs unless enabled, and limits size."""

import json
from itertools import islice
from typing import Any

from autoops import codec
from autoops.config import Config
from autoops.config.secrets import collect_secrets
from autoops.redact import MASK, is_secret_name, redact

MAX_OUTPUT_BYTES = 16_000
_TRUNCATION_LIMITS = ((100, 4000), (100, 400), (40, 400), (20, 300), (8, 200), (3, 100), (1, 60))
"""Maximum list length and string length. Each pair is tried in order until the output fits."""
_MAX_FIELD_COUNT = 25
"""No struct has more fields, so only dictionaries of variable size lose keys."""


class OutputFilter:
    def __init__(self, config: Config) -> None:
        self._include_diffs, self._secrets = config.claude.diffs, collect_secrets(config)

    def filter_text(self, text: str, max_length: int = 4000) -> str:
        # Redact before truncating, because part of a secret no longer matches its pattern.
        text = redact(text[: max_length + 10_000], self._secrets)
        return _truncate_text(text.encode(errors="backslashreplace").decode(), max_length)

    def filter_value(self, value: object) -> dict[str, Any]:
        """Convert a struct to filtered JSON values, and add `truncated` if anything was cut."""
        redacted = self._redact_value(codec.to_builtins(value))
        for max_item_count, max_length in _TRUNCATION_LIMITS:
            output: dict[str, Any] = _truncate_value(redacted, max_item_count, max_length)
            if len(encode_json(output).encode()) <= MAX_OUTPUT_BYTES:
                break
        return output if output == redacted else {**output, "truncated": True}

    def _redact_value(self, value: Any, key: str = "") -> Any:
        if key == "diff" and value and not self._include_diffs:
            return "omitted: claude.diffs is false"
        if key == "undo":  # may quote a file, and a model cannot use it
            return None
        if isinstance(value, dict):
            retained_items = islice(value.items(), _TRUNCATION_LIMITS[0][0] + 1)
            return {
                self.filter_text(name, 400): self._redact_value(item, name)
                for name, item in retained_items
            }
        if isinstance(value, list | tuple):
            return [self._redact_value(item) for item in value[: _TRUNCATION_LIMITS[0][0] + 1]]
        if isinstance(value, str):
            return MASK if value and is_secret_name(key) else self.filter_text(value)
        return value


def encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _truncate_value(value: Any, max_item_count: int, max_length: int) -> Any:
    if isinstance(value, dict):
        retained_items = islice(value.items(), max(max_item_count, _MAX_FIELD_COUNT))
        return {
            name: _truncate_value(item, max_item_count, max_length) for name, item in retained_items
        }
    if isinstance(value, list):
        return [
            _truncate_value(item, max_item_count, max_length) for item in value[:max_item_count]
        ]
    return _truncate_text(value, max_length) if isinstance(value, str) else value


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"
