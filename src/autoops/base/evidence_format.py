"""Formats evidence as lines of text for an alert, a terminal or a report."""

import re
from collections.abc import Callable, Mapping

from autoops.units import Duration, Percent, Size

_MAX_LINE_LENGTH = 1000
_UNLABELED_KEYS = ("path", "name", "example")
"""Keys whose values are shown without a label inside a row."""
_LABELS = {"place": "destination", "limit": "alert threshold"}
"""Labels for the keys whose names do not explain their values."""
_INTERNAL_KEYS = (
    "down_since",
    "killed",
    "frozen",
    "starting",
    "probe_is_proven",
    "restart_count",
    "good_version",
    "edited_version",
    "service",
    "state",
    "run",
    "replaced",
    "counts",
    "percent",
    "inode_percent",
)
"""Keys for playbooks and charts. Users do not see them, because the summary has the same facts."""
_WORD_START = re.compile(r"(?<![\w.])")
_WORD_END = re.compile(r"(?!\w|\.\d)")


def omit_summarized_evidence(summary: str, evidence: Mapping[str, object]) -> dict[str, object]:
    """Return `evidence` without the internal keys and the values that `summary` contains."""
    remaining_evidence: dict[str, object] = {}
    for key, value in evidence.items():
        if isinstance(value, list | tuple):
            rows = [_omit_pattern(row) for row in value]
            if not all(_is_in_summary(summary, key, row) for row in rows):
                remaining_evidence[key] = rows
        elif key not in _INTERNAL_KEYS and not _is_in_summary(summary, key, value):
            remaining_evidence[key] = value
    return remaining_evidence


def format_evidence(
    evidence: Mapping[str, object],
    *,
    max_item_count: int = 20,
    mask: Callable[[str], str] = str,
    max_length: int | None = _MAX_LINE_LENGTH,
) -> list[str]:
    """Return `evidence` as lines, with at most `max_item_count` items of each list.

    A line longer than `max_length` is passed through `mask` and then shortened. With
    `max_length=None`, no line is shortened.
    """
    lines = []
    for key, value in evidence.items():
        if value is None or value in ("", [], (), {}):
            continue
        items = value.splitlines() if isinstance(value, str) and "\n" in value else value
        if not isinstance(items, list | tuple):
            lines.append(_format_pair(key, value))
            continue
        limit = max_item_count * 6 if isinstance(value, str) else max_item_count
        lines.append(f"{key.replace('_', ' ')}:")
        lines += [f"  {_format_inline(item)}" for item in items[:limit]]
        if len(items) > limit:
            lines.append(f"  and {len(items) - limit:,} more")
    return [
        elide_middle(mask(line), max_length) if max_length and len(line) > max_length else line
        for line in lines
    ]


def elide_middle(text: str, max_length: int) -> str:
    """Shorten `text` in the middle, because an error message often ends with its cause."""
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    return f"{text[:head_length]}…{text[len(text) - (max_length - head_length - 1) :]}"


def _omit_pattern(row: object) -> object:
    """Remove the pattern from a group of log lines. The example identifies the group."""
    if isinstance(row, Mapping) and "example" in row:
        return {key: item for key, item in row.items() if key != "pattern"}
    return row


def _is_in_summary(summary: str, key: str, value: object) -> bool:
    """Return whether `summary` contains `value`.

    Only the strings of a mapping are compared, because a summary rounds its numbers.
    """
    if isinstance(value, Mapping):
        words = [item for item in value.values() if isinstance(item, str)]
        return bool(words) and all(_is_in_summary(summary, key, word) for word in words)
    # Do not compile `text` into a regex: `re` caches 512 patterns, each much larger than its text.
    text = _format_quantity(key, value) or _format_inline(value)
    word_offsets = (start.end() for start in _WORD_START.finditer(summary))
    return any(
        summary.startswith(text, offset) and _WORD_END.match(summary, offset + len(text))
        for offset in word_offsets
    )


def _format_inline(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(
            _format_inline(item) if key in _UNLABELED_KEYS else _format_pair(key, item)
            for key, item in value.items()
            if item not in (None, "")
        )
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_inline, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _format_pair(key: str, value: object) -> str:
    if quantity := _format_quantity(key, value):
        name = key.rpartition("_")[0]
        return f"{name.replace('_', ' ')}: {quantity}" if name else quantity
    return f"{_LABELS.get(key, key.replace('_', ' '))}: {_format_inline(value)}"


def _format_quantity(key: str, value: object) -> str:
    """Format `value` in the unit that the suffix of `key` names. Return "" without a unit."""
    unit_type = {"bytes": Size, "percent": Percent, "s": Duration}.get(key.rpartition("_")[2])
    return str(unit_type(value)) if unit_type and isinstance(value, int | float) else ""
