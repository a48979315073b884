"""The configuration that a conversion builds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autoops import config
from autoops.admin.monit.statements import UnsupportedError
from autoops.codec import escape_control_characters
from autoops.errors import ConfigError
from autoops.skills.discovery.tables import format_value

_CONFIG_PATH = Path("autoops.toml")


@dataclass
class Table:
    header: str
    """With its brackets."""
    keys: dict[str, Any]
    disabled_reason: str = ""
    """Why the table is written as a comment."""

    def format_toml(self) -> str:
        lines = [self.header, *(f"{key} = {format_value(v)}" for key, v in self.keys.items())]
        if self.disabled_reason:
            return format_comment([f"Disabled: {self.disabled_reason}", *lines])
        return "".join(f"{line}\n" for line in lines)


@dataclass
class Document:
    cycle_s: int = 30
    """The length of Monit's poll cycle."""
    can_start_on_boot: bool = True
    tables: list[Table] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    target_timeout_s: int = 0
    services_by_check_name: dict[str, Table] = field(default_factory=dict)
    _name_counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add_table(self, header: str, **keys: Any) -> Table:
        self.tables.append(table := Table(header, keys))
        return table

    def has_named_table(self, header: str, name: str) -> bool:
        return bool(self._name_counts[header, name.casefold()])

    def add_named_table(self, header: str, name: str, **keys: Any) -> Table:
        """Add a table, with a number after `name` if another table has that name."""
        unique_name = name
        while self.has_named_table(header, unique_name):
            self._name_counts[header, name.casefold()] += 1
            unique_name = f"{name}-{self._name_counts[header, name.casefold()]}"
        self._name_counts[header, unique_name.casefold()] += 1
        return self.add_table(header, name=unique_name, **keys)

    def add_shell_check(self, name: str, condition: str, message: str, interval_s: int) -> Table:
        """Add a `[[check]]` that is CRITICAL while the shell command `condition` succeeds."""
        script = f"if {condition}; then echo '{message}'; exit 2; fi; echo OK"
        return self.add_named_table(
            "[[check]]",
            name,
            command=["/bin/sh", "-c", script],
            interval=format_duration(interval_s),
        )


def validate_toml(text: str) -> None:
    """Raise `UnsupportedError` if the loader rejects `text`."""
    try:
        config.parse(text.encode(), _CONFIG_PATH)
    except ConfigError as error:
        raise UnsupportedError(str(error).removeprefix(f"{_CONFIG_PATH}: ")) from None


def format_comment(lines: Sequence[str]) -> str:
    return "".join(f"# {escape_control_characters(line)}\n" for line in lines)


def format_duration(duration_s: int) -> str:
    """Return the exact duration in the largest unit that divides it."""
    for unit, unit_s in (("d", 86400), ("h", 3600), ("m", 60)):
        if duration_s and duration_s % unit_s == 0:
            return f"{duration_s // unit_s}{unit}"
    return f"{duration_s}s"
