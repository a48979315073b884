"""`[claude]`."""

from pathlib import Path

from autoops.config.base import ConfigTable
from autoops.units import HOUR, MINUTE, Duration


class ClaudeConfig(ConfigTable, frozen=True):
    enabled: bool = False
    """Let Claude investigate each incident that the rules escalate."""
    workspace: Path | None = None
    """A directory from `autoops claude init`. Without it, the built-in instructions apply."""
    client: Path | None = None
    """The Claude Code executable. The default is the pinned one from the `claude` extra."""
    lead_model: str = "sonnet"
    """The model that leads cycles, investigates incidents and answers questions."""
    agent_model: str = "haiku"
    """The model of the five agents."""
    budget_per_call: float = 0.5
    """US dollars for one cycle, investigation or question."""
    budget_per_day: float = 5.0
    """US dollars per day, from local midnight. When they are spent, only the rules work."""
    deadline: Duration = Duration(3 * MINUTE)
    """The timeout of one call. Time spent in tools, such as a backup, does not count."""
    diffs: bool = False
    """Let Claude and MCP clients see configuration diffs, redacted."""

    def __post_init__(self) -> None:
        for key in ("lead_model", "agent_model"):
            name = getattr(self, key)
            if name.split() != [name] or name.startswith("-") or not name.isprintable():
                raise ValueError(f'{key} must be an alias such as "sonnet", or a model\'s id')
        for key in ("budget_per_call", "budget_per_day"):
            if not 0 <= getattr(self, key) <= 10_000:
                raise ValueError(f"{key} is in US dollars, from 0 to 10000")
        if not 1 <= self.deadline <= HOUR / 2:
            raise ValueError('deadline must be between "1s" and "30m"')
