"""`[[check]]`: Nagios-style plugins."""

from autoops.config.base import ConfigTable, RepairPolicy
from autoops.units import MINUTE, Duration

MAX_TIMEOUT_S = 5 * MINUTE


class PluginConfig(ConfigTable, frozen=True):
    name: str
    """The subject of its incidents."""
    command: tuple[str, ...]
    """The program and its arguments. It exits 0 for OK, 1 for warning and 2 for critical."""
    interval: Duration = Duration(MINUTE)
    """The time from the end of one run to the start of the next."""
    timeout: Duration = Duration(30)
    """A command that takes longer is killed, with its children."""
    repair_command: tuple[str, ...] = ()
    """Runs while the plugin reports critical, at most three times an hour."""
    repair: RepairPolicy = RepairPolicy.AUTO
    """Whether `repair_command` runs automatically, after approval, or never."""

    def __post_init__(self) -> None:
        if not self.name.strip() or self.name == "plugins":
            raise ValueError('name must say what is checked, such as "raid"')
        for key, arguments in (("command", self.command), ("repair_command", self.repair_command)):
            if (arguments or key == "command") and not (arguments and arguments[0].strip()):
                raise ValueError(f'{key} names no program; write it like ["check_load", "-w", "5"]')
            if any("\0" in argument for argument in arguments):
                raise ValueError(f"{key} contains a NUL character; remove it")
        if self.repair is RepairPolicy.PROVEN:
            raise ValueError(
                'repair = "proven" applies only to a [[service]], because no drill tests a'
                ' repair_command; use "auto", "ask" or "never"'
            )
        if self.interval < 0.1:
            raise ValueError('interval must be at least "100ms"')
        if not 0.01 <= self.timeout <= MAX_TIMEOUT_S:
            raise ValueError('timeout must be between "10ms" and "5m"')
