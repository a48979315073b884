"""The base class of the log sources: the files of a `[[log]]`, the system log and containers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from autoops.config.logs import LogConfig
from autoops.context import Context
from autoops.model import Finding, FrozenStruct, Instant
from autoops.tools.logs.match_window import MatchWindow


class ReadOptions(FrozenStruct, frozen=True):
    """The parameters of one check run."""

    now: Instant
    """The time that is assigned to every line read in this run."""
    deadline: float
    is_daemon: bool

    @property
    def is_expired(self) -> bool:
        return time.monotonic() >= self.deadline


class LogSource(ABC):
    """Saves its cursors and match windows as one value, so that no crash counts a line twice."""

    def __init__(self, ctx: Context, table: LogConfig, store_key: str) -> None:
        self.ctx, self.table, self.store_key = ctx, table, store_key
        self.match_windows: dict[str, MatchWindow] = {}
        self.error_findings: dict[str, Finding] = {}
        self.backlog_subjects: set[str] = set()
        """Subjects with unread lines at the deadline of the last run."""
        self.missing_subjects: set[str] = set()
        """Subjects that are missing, as they may briefly be during a rotation."""
        self.detail_rows: dict[str, dict[str, Any]] = {}
        """The row of each subject in the report's `sources`, before matches are added."""
        self.has_unsaved_progress = False
        """A cursor or a match window has advanced since the last save."""
        self.has_unsaved_changes = False
        """Matches were found, or the set of files changed, since the last save."""

    @abstractmethod
    def read_all(self, options: ReadOptions) -> None:
        """Read all new lines, without relying on events."""

    def resume_reading(self, options: ReadOptions) -> None:
        """Continue with `backlog_subjects` and `missing_subjects`."""
        self.read_all(options)

    @abstractmethod
    def _get_state(self) -> object: ...

    def save(self) -> None:
        self.ctx.store.key_value.put(self.store_key, self._get_state())
        self.has_unsaved_progress = self.has_unsaved_changes = False

    def expire_matches(self, now: Instant) -> None:
        for subject, match_window in list(self.match_windows.items()):
            self.has_unsaved_progress |= match_window.expire(self.table, now)
            if not match_window.buckets:
                del self.match_windows[subject]

    def find_writer_units(self, subject: str) -> list[str]:  # noqa: ARG002
        """Return the units that write `subject`, for a log whose lines do not name them."""
        return []

    def has_healthcheck(self, subject: str) -> bool:  # noqa: ARG002
        """Return whether a container engine probes the writer of `subject`."""
        return False

    def _record_matches(
        self,
        subject: str,
        lines: Sequence[bytes],
        now: Instant,
        times: Sequence[float] = (),
        units: Iterable[str] = (),
    ) -> None:
        if lines:
            self.match_windows.setdefault(subject, MatchWindow()).add(
                lines, self.table, now, times, units
            )
            self.has_unsaved_changes = True

    def _record_unknown(self, subject: str, reason: str, advice: str) -> None:
        self.error_findings[subject] = Finding.create_unknown("logs", subject, reason, advice)
