"""Quantities that are parsed and formatted with units: `5 min`, `1.5 GB`, `90%`."""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Self

MINUTE, HOUR, DAY = 60, 3600, 86400

_SECONDS_BY_UNIT = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w wk wks week weeks",
        30 * DAY: "mo month months",
        365 * DAY: "y yr yrs year years",
    }.items()
    for name in names.split()
}
# A bare letter is binary, as it is for du and systemd.
_BYTES_BY_UNIT = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_NUMBER_PATTERN = r"(\d{1,18}(?:\.\d+)?|\.\d+)"


def _normalize_text(value: object) -> str:
    """Return `value` as text, with full-width digits and no-break spaces converted to ASCII."""
    return unicodedata.normalize("NFKC", str(value)).strip()


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = _normalize_text(value)
        if text == "0":
            return cls(0)
        if re.fullmatch(_NUMBER_PATTERN, text):
            raise ValueError(f'{text} has no unit; write "{text}s", "{text}m" or "{text}d"')
        part_pattern = rf"{_NUMBER_PATTERN}\s*([A-Za-z]+)\s*"
        parts = re.findall(part_pattern, text) if re.fullmatch(f"(?:{part_pattern})+", text) else []
        if not parts or any(unit.lower() not in _SECONDS_BY_UNIT for _, unit in parts):
            raise ValueError(f'"{text}" is not a duration; write it like "30s", "5 min" or "7d"')
        if any(unit == "M" for _, unit in parts):
            raise ValueError(f'"{text}" could mean minutes or months; write "min" or "months"')
        seconds = sum(float(number) * _SECONDS_BY_UNIT[unit.lower()] for number, unit in parts)
        if seconds > 36500 * DAY:
            raise ValueError(f'"{text}" exceeds the limit of 100 years')
        return cls(seconds)

    def __str__(self) -> str:
        if 0 < self < 0.9995:
            return f"{self * 1000:.0f} ms"
        for unit, seconds in (("d", DAY), ("h", HOUR), ("min", MINUTE)):
            if self >= seconds:
                return f"{round(self / seconds, 1):g} {unit}"
        return f"{round(self, 1 if self < 10 else 0):g} s"


class Size(int):
    """Bytes."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = _normalize_text(value)
        if text == "0":
            return cls(0)
        if re.fullmatch(_NUMBER_PATTERN, text):
            raise ValueError(f'{text} has no unit; write "{text}MB", or "{text}B" for bytes')
        match = re.fullmatch(rf"{_NUMBER_PATTERN}\s*([a-z]+)", text.lower())
        if not match or match[2] not in _BYTES_BY_UNIT:
            raise ValueError(f'"{text}" is not a size; write it like "500MB" or "1.5 GiB"')
        return cls(round(float(match[1]) * _BYTES_BY_UNIT[match[2]]))

    def __str__(self) -> str:
        for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
            if abs(self) >= 1000**power:
                return f"{round(self / 1000**power, 1):g} {unit}"
        return f"{int(self)} B"


class Percent(float):
    """A percentage. It may exceed 100, because a process can use several cores."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = _normalize_text(value)
        match = re.fullmatch(rf"{_NUMBER_PATTERN}\s*(%?)", text)
        if not match:
            raise ValueError(f'"{text}" is not a percentage; write it like 90 or "90%"')
        number = float(match[1])
        if 0 < number < 1 and not match[2]:
            raise ValueError(f'{text} is ambiguous; write {number * 100:g} or "{text}%"')
        return cls(number)

    def __str__(self) -> str:
        return f"{round(self, 1):g}%"


class Timestamp(float):
    """Wall-clock seconds since 1970, for display. Measure durations with `model.Instant`."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(datetime.fromisoformat(str(value)).timestamp())

    def to_local_datetime(self) -> datetime:
        return datetime.fromtimestamp(self, UTC).astimezone()

    def __str__(self) -> str:
        return self.to_local_datetime().isoformat(timespec="milliseconds")


def format_count(number: int, noun: str) -> str:
    """Return `number` with `noun` in the matching form: `1 file`, `2,048 files`."""
    if number != 1 and noun.endswith("ry"):
        return f"{number:,} {noun[:-1]}ies"
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"
