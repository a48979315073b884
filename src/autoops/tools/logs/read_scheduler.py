"""Maps kernel events to the sources to read, with a rate limit that no writer can exceed."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from autoops.host import systemlog
from autoops.host.directory_events import DirectoryWatcher
from autoops.tools.logs.file_source import FileLogSource


class RateLimiter:
    """Allows `burst_size` events at once, and then one event per `interval_s`."""

    def __init__(self, burst_size: int, interval_s: float, stop_event: threading.Event) -> None:
        self._burst_allowance_s, self._interval_s = burst_size * interval_s, interval_s
        self._stop_event = stop_event
        self._next_allowed_at = float("-inf")

    def wait(self) -> None:
        now = time.monotonic()
        self._next_allowed_at = (
            max(self._next_allowed_at, now - self._burst_allowance_s) + self._interval_s
        )
        if self._next_allowed_at > now:
            self._stop_event.wait(self._next_allowed_at - now)


class _EventRoutes:
    """Maps an event's path to the subscribed sources, each with its own name for that path."""

    def __init__(self) -> None:
        self._by_path: dict[str, dict[FileLogSource, str]] = {}
        self._by_source: dict[FileLogSource, dict[str, str]] = {}

    def get_sources(self, path: str) -> dict[FileLogSource, str]:
        return self._by_path.get(path, {})

    def replace_routes(self, source: FileLogSource, names: dict[str, str]) -> None:
        for path in self._by_source.get(source, {}).keys() - names.keys():
            del self._by_path[path][source]
            if not self._by_path[path]:
                del self._by_path[path]
        self._by_source[source] = names
        for path, name in names.items():
            self._by_path.setdefault(path, {})[source] = name


class ReadScheduler:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.unwatched_sources: set[FileLogSource] = set()
        """Sources with a directory that sends no events."""
        self._wake = wake
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self._directory_routes, self._file_routes = _EventRoutes(), _EventRoutes()
        self._changed_paths: dict[FileLogSource, set[str]] = {}
        self._were_events_lost = self._has_system_log_changed = False
        self._file_rate_limiter = RateLimiter(50, 0.2, self._stop_event)
        self._system_rate_limiter = RateLimiter(10, 1.0, self._stop_event)
        self._events: DirectoryWatcher | None = None
        self._stop_system_watch: Callable[[], None] | None = None

    def watch_system_log(self, channels: tuple[str, ...]) -> None:
        if not self._stop_system_watch:
            with suppress(OSError):
                self._stop_system_watch = systemlog.watch_events(
                    channels, self._on_system_log_event
                )

    def update_watches(
        self, source: FileLogSource, directories: set[str], files: Iterable[str]
    ) -> None:
        """Subscribe `source` only to new names in `directories` and to changes to `files`."""
        names = {os.path.realpath(path) if os.path.islink(path) else path: path for path in files}
        watched_directories = directories | set(map(os.path.dirname, names))
        with self._lock:
            self._directory_routes.replace_routes(
                source, {directory: directory for directory in watched_directories}
            )
            self._file_routes.replace_routes(source, names)
        with suppress(OSError):
            self._events = self._events or DirectoryWatcher(self._on_file_events)
        if not self._events or [
            path for path in watched_directories if not self._events.watch(path)
        ]:
            self.unwatched_sources.add(source)
        else:
            self.unwatched_sources.discard(source)

    def drain_changes(self) -> tuple[dict[FileLogSource, set[str]], bool, bool]:
        """Return and reset the changed paths, the system log flag and the lost events flag."""
        with self._lock:
            changes = self._changed_paths, self._has_system_log_changed, self._were_events_lost
            self._changed_paths = {}
            self._has_system_log_changed = self._were_events_lost = False
        return changes

    def close(self) -> None:
        self._stop_event.set()
        if self._events:
            self._events.close()
        if self._stop_system_watch:
            self._stop_system_watch()

    def _on_file_events(self, paths: set[str] | None) -> None:
        with self._lock:
            self._were_events_lost |= paths is None
            for path in paths or ():
                self._route_event(path)
            has_changes = self._were_events_lost or bool(self._changed_paths)
        if has_changes:
            self._wake()
        self._file_rate_limiter.wait()

    def _route_event(self, path: str) -> None:
        recipients = self._file_routes.get_sources(path) or {
            **self._directory_routes.get_sources(path),
            **{
                source: path
                for source in self._directory_routes.get_sources(os.path.dirname(path))
                if source.path_expander.is_relevant_path(path)
            },
        }
        for source, name in recipients.items():
            self._changed_paths.setdefault(source, set()).add(name)

    def _on_system_log_event(self) -> None:
        with self._lock:
            self._has_system_log_changed = True
        self._wake()
        self._system_rate_limiter.wait()
