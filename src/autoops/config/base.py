"""The base types of the configuration."""

from enum import StrEnum
from typing import Self

from msgspec import Struct

from autoops.units import Duration, Percent


class ConfigTable(Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table. A `ValueError` from `__post_init__` reaches the user with its location."""


class ConfigChoice(StrEnum):
    """An enum whose values are accepted in any letter case."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        word = str(value).strip().lower().replace("_", "-")
        return next((choice for choice in cls if choice.value == word), None)


class RepairPolicy(ConfigChoice):
    AUTO = "auto"
    PROVEN = "proven"
    """Like `auto` while the repair's drill on the service has a current pass, otherwise `ask`."""
    ASK = "ask"
    NEVER = "never"


class ThresholdLevels(ConfigTable, frozen=True, rename={"hold": "for"}):
    """A value sets a status after it has stayed at or above the threshold for `hold`."""

    warning: Percent = Percent(80)
    critical: Percent = Percent(90)
    hold: Duration = Duration(0)
