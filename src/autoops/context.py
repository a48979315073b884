"""The context that every check, action and skill receives. autoops has no global state."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from autoops.codec import escape_control_characters
from autoops.config import Config, load
from autoops.home import Home
from autoops.host import paths
from autoops.host.clock import Clock
from autoops.host.locks import LockManager
from autoops.model import RULES_CALLER, Caller, Instant, Status
from autoops.store import Store
from autoops.store.connection import open_private


class ProgressListener:
    """Receives log lines and progress, such as for a terminal. This base class ignores them."""

    def on_event(self, severity: Status, text: str) -> None:
        """Handle a line that is written to the daily log."""

    def on_progress(self, task: str, completed: float = 0, total: float | None = None) -> None:
        """Handle the progress of `task`. It must be fast enough to be called for every file."""


@dataclass(frozen=True)
class Context:
    home: Home
    config: Config
    store: Store
    """A read-only store ignores writes; see `read_only`."""
    caller: Caller = RULES_CALLER
    clock: Clock = field(default_factory=Clock)
    listener: ProgressListener = field(default_factory=ProgressListener)

    @property
    def read_only(self) -> bool:
        """True for `check` and dry runs, which read history but must write nothing."""
        return self.store.read_only

    @property
    def locks(self) -> LockManager:
        """The locks. An existing lock file is used even if its filesystem has become read-only."""
        default_path = self.home.private_dir / "locks"
        return LockManager(
            default_path
            if os.path.exists(default_path)
            else self.scratch_directory / default_path.name
        )

    @property
    def scratch_directory(self) -> Path:
        """A private directory that is writable even when the home's filesystem is read-only."""
        if os.access(self.home.private_dir, os.W_OK):
            return self.home.private_dir
        return paths.get_volatile_directory(self.home)

    def now(self) -> Instant:
        return self.clock.now()

    def log(self, text: str, severity: Status = Status.OK) -> None:
        """Append a line to `logs/ops-YYYY-MM-DD.log`. A write error, such as ENOSPC, is ignored."""
        text, timestamp = escape_control_characters(text), self.now().wall
        self.listener.on_event(severity, text)
        if self.read_only:
            return
        path = self.home.logs_dir / f"ops-{timestamp.to_local_datetime():%Y-%m-%d}.log"
        level = "INFO" if severity is Status.OK else severity
        with suppress(OSError), open(path, "a", opener=open_private) as file:
            file.write(f"{timestamp} {level:8} {text}\n")


def open_store(home: Home, *, write: bool) -> Store:
    """Open the store. With `write`, create the home directories first."""
    if write:
        with suppress(OSError):  # the store reports the error or uses its fallback
            paths.create_home(home)
    return Store(home.state_dir, volatile_directory=paths.get_volatile_directory(home), write=write)


def open_context(home: Home, *, write: bool = True, caller: Caller = RULES_CALLER) -> Context:
    config, _ = load(home)
    return Context(home, config, open_store(home, write=write), caller)
