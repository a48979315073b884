"""The base class of all checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from autoops.context import Context
from autoops.model import CheckReport

_IDLE_INTERVAL_FACTOR = 5


class Check(ABC):
    """Reads and evaluates one aspect of the host. It never changes the host.

    An instance is used by one thread, until its configuration changes: for one run in a command, or
    for days in the daemon. State that must outlive the instance belongs in `ctx.store.key_value`.
    """

    name: ClassVar[str]
    config_fields: ClassVar[tuple[str, ...]]
    """The fields of `Config` that the check reads. When one changes, the check is recreated."""
    timeout_s: ClassVar[float] = 30.0
    """A run that takes longer is reported as unknown."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    @abstractmethod
    def run_check(self) -> CheckReport:
        """Return the current state of every subject. An exception makes the whole check unknown."""

    def subscribe(self, wake: Callable[[], None]) -> None:  # noqa: B027
        """Register `wake`, which any thread may call to request an immediate check run.

        Only the daemon calls this method, once, before the first run.
        """

    def get_interval_s(self) -> float:
        """Return how long the daemon waits before the next run, unless `wake` is called."""
        return self.ctx.config.checks.interval * (_IDLE_INTERVAL_FACTOR if self.is_idle() else 1)

    def is_idle(self) -> bool:
        """Return whether polling can slow down: all is healthy, and events report any change."""
        return False

    def invalidate_cache(self, subject: str) -> None:  # noqa: B027
        """Discard cached state of `subject`, which an action has just changed."""

    def close(self) -> None:  # noqa: B027
        """Save the state of the check and release its resources."""
