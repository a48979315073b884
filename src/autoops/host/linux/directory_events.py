"""Directory events from inotify."""

import errno
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

assert sys.platform == "linux"

_MASK = (
    flags.MODIFY
    | flags.ATTRIB
    | flags.CREATE
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.MOVED_TO
    | flags.MOVE_SELF
    | flags.DELETE_SELF
    | flags.ONLYDIR
    | flags.EXCL_UNLINK
)
_BATCH_INTERVAL_S = 0.01  # the delay after a batch, so that a busy writer cannot cause a busy loop
_WATCH_FRACTION = 0.25
"""The share of the user's inotify watches that autoops uses. Other programs need the rest."""
_MIN_RELEASE_COUNT = 16
_LIMIT_FILES = ("/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches")


class DirectoryWatcher:
    """Calls `on_change`, from its own thread, with the paths that changed.

    The argument is None if events were lost, so that any path may have changed. The constructor
    raises `OSError` if no inotify instance is available.
    """

    def __init__(self, on_change: Callable[[set[str] | None], None]) -> None:
        self._on_change = on_change
        self._inotify = INotify()
        self._directories: dict[int, tuple[str, ...]] = {}
        self._max_watch_count = int(_read_watch_limit() * _WATCH_FRACTION)
        self._paths_at_limit: set[str] | None = None
        self._has_released = False
        self._close_eventfd = os.eventfd(0)
        self._thread = threading.Thread(target=self._read_events, name="inotify", daemon=True)
        self._thread.start()

    def watch(self, directory: str, *, root: str | None = None) -> bool:
        """Watch the entries of `directory`. Return False if that fails, so the caller must poll.

        `root` is the tree that is being added, for platforms that watch a whole tree at once.
        """
        del root
        if not self._is_within_limit(directory):
            return False
        try:
            watch: int = self._inotify.add_watch(directory, _MASK)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self._release_watches()
            return False
        if directory not in (known_paths := self._directories.get(watch, ())):
            self._directories[watch] = (
                *known_paths[-7:],
                directory,
            )  # one directory can have several paths
        return True

    def close(self) -> None:
        os.eventfd_write(self._close_eventfd, 1)
        self._thread.join()
        self._inotify.close()
        os.close(self._close_eventfd)

    def _is_within_limit(self, directory: str) -> bool:
        """Return False if the watch limit is reached and `directory` is not yet watched."""
        if len(self._directories) < self._max_watch_count:
            self._paths_at_limit = None
            return True
        if self._paths_at_limit is None:
            self._paths_at_limit = set().union(*self._directories.copy().values())
        return directory in self._paths_at_limit

    def _release_watches(self) -> None:
        """Release half of the watches for other programs, after the user's limit is reached."""
        watches = list(self._directories.copy())
        if len(watches) < _MIN_RELEASE_COUNT:
            return
        self._has_released = True  # IN_IGNORED wakes `_read_events`, which reports the loss
        self._max_watch_count, self._paths_at_limit = len(watches) // 2, None
        for watch in watches[self._max_watch_count :]:
            self._directories.pop(watch, None)
            with suppress(OSError):  # its directory has just been removed
                self._inotify.rm_watch(watch)

    def _read_events(self) -> None:
        poller = select.poll()
        for descriptor in (self._inotify.fileno(), self._close_eventfd):
            poller.register(descriptor, select.POLLIN)
        while self._close_eventfd not in dict(poller.poll()):
            changed_paths, has_lost_events, self._has_released = set(), self._has_released, False
            for event in self._inotify.read(timeout=0):
                has_lost_events |= bool(event.mask & flags.Q_OVERFLOW)
                for directory in self._directories.get(event.wd, ()):
                    changed_paths.add(
                        os.path.join(directory, event.name) if event.name else directory
                    )
                if event.mask & flags.IGNORED:
                    self._directories.pop(event.wd, None)
            self._on_change(None if has_lost_events else changed_paths)
            time.sleep(_BATCH_INTERVAL_S)


def _read_watch_limit() -> int:
    """Return the lower of the machine's and the user namespace's limit on watches."""
    limits = []
    for path in _LIMIT_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=8192)
