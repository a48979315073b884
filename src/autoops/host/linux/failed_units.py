"""Finds failed systemd units, by D-Bus signals and an occasional full scan."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress

from autoops.errors import HostError
from autoops.host.linux.bus import (
    MANAGER_PATH,
    SERVICE_INTERFACE,
    SYSTEMD_BUS_NAME,
    BusReplyError,
    SystemdBus,
    acquire_bus,
)
from autoops.host.linux.paths import has_systemd
from autoops.host.types.failed_units import MIN_CRASH_COUNT, UnitStatus
lazy from autoops.host.linux.unit_failures import read_unit_status

assert sys.platform == "linux"

_FULL_SCAN_INTERVAL_S = 600.0
_REFRESH_INTERVAL_S = 5.0
_SIGNAL_BATCH_S = 1.0
_RECONNECT_DELAY_S = 5.0
_LIVE_STATES = ["active", "activating", "deactivating", "reloading", "refreshing"]


class UnitScanner:
    """Finds failed units, or none on a host without systemd. It is not thread-safe."""

    def __init__(self, is_ignored: Callable[[str], bool]) -> None:
        self._is_ignored = is_ignored
        self._statuses: dict[str, UnitStatus] = {}
        self._changed_names: deque[str | None] = deque()
        """None stands for all units, and an empty name for the list of failed units."""
        self._full_scan_due_at = self._refresh_due_at = 0.0
        self._signal_bus: SystemdBus | None = None
        self._is_subscribed = False
        self._close_event = threading.Event()

    def subscribe(self, on_change: Callable[[], None]) -> None:
        """Call `on_change` from another thread, at most once a second, when a scan is needed."""
        if has_systemd():
            threading.Thread(
                target=self._listen, args=(on_change,), name="units", daemon=True
            ).start()

    def scan(self) -> list[UnitStatus]:
        """Return each unit that has failed or is in transition.

        Raise `HostError` on a bus error.
        """
        now = time.monotonic()
        changed_names = {self._changed_names.popleft() for _ in range(len(self._changed_names))}
        is_full_scan = (
            None in changed_names or now >= self._full_scan_due_at or not self._is_subscribed
        )
        is_due = is_full_scan or changed_names or (self._statuses and now >= self._refresh_due_at)
        if is_due and has_systemd():
            full_scan_due_at = self._full_scan_due_at
            self._full_scan_due_at = 0.0  # if the read raises, the next scan is a full scan
            with acquire_bus() as bus:
                self._read_units(
                    bus, None if is_full_scan else {name for name in changed_names if name}
                )
            self._full_scan_due_at = (
                now + _FULL_SCAN_INTERVAL_S if is_full_scan else full_scan_due_at
            )
            self._refresh_due_at = now + _REFRESH_INTERVAL_S
        return list(self._statuses.values())

    def close(self) -> None:
        self._close_event.set()
        if self._signal_bus:
            self._signal_bus.interrupt()

    def _read_units(self, bus: SystemdBus, changed_names: set[str] | None) -> None:
        rows = bus.call("ListUnitsFiltered", "as", ["failed"])
        if changed_names is None:
            rows += bus.call("ListUnitsByPatterns", "asas", _LIVE_STATES, ["*.service"])
        if names := (changed_names or set()) | self._statuses.keys():
            # ListUnitsByNames would load a unit that has been unloaded, which emits signals.
            patterns = [name.replace("\\", "?") for name in names]
            rows += bus.call("ListUnitsByPatterns", "asas", _LIVE_STATES, patterns)
        statuses = {}
        for name, (_, _, _, state, _, _, path, *_) in {row[0]: row for row in rows}.items():
            if self._is_ignored(name) or name.endswith(".scope"):
                continue
            previous = self._statuses.get(name)
            with suppress(BusReplyError):  # the unit has just been unloaded
                may_have_failed = state != "active" or previous or _may_have_failed(bus, name, path)
                if may_have_failed and (status := read_unit_status(bus, name, path, previous)):
                    statuses[name] = status
        self._statuses = statuses

    def _listen(self, on_change: Callable[[], None]) -> None:
        while not self._close_event.is_set():
            with suppress(HostError), closing(SystemdBus()) as self._signal_bus:
                self._receive_signals(self._signal_bus, on_change)
            self._is_subscribed = False
            self._close_event.wait(_RECONNECT_DELAY_S)

    def _receive_signals(self, bus: SystemdBus, on_change: Callable[[], None]) -> None:
        """A start, restart or reload ends with JobRemoved; a failure changes NFailedUnits."""
        for member in ("JobRemoved", "PropertiesChanged"):
            bus.add_signal_match(sender=SYSTEMD_BUS_NAME, path=MANAGER_PATH, member=member)
        bus.add_signal_match(member="NameOwnerChanged", first_argument=SYSTEMD_BUS_NAME)
        bus.call("Subscribe")
        self._changed_names.append(None)
        self._is_subscribed = True
        while not self._close_event.is_set():
            match bus.receive_signal(0 if self._changed_names else _FULL_SCAN_INTERVAL_S):
                case (_, "JobRemoved", (_, _, str(name), _)) if name.endswith(".service"):
                    self._changed_names.append(name)
                case (_, "PropertiesChanged", _):
                    self._changed_names.append("")
                case (_, "NameOwnerChanged", _):  # after daemon-reexec, subscribe again
                    return
                case None if self._changed_names:
                    on_change()
                    self._close_event.wait(_SIGNAL_BATCH_S)


def _may_have_failed(bus: SystemdBus, name: str, path: str) -> bool:
    """Rule out a healthy service by two properties, without importing `unit_failures`."""
    if not name.endswith(".service"):
        return False
    properties = [(SERVICE_INTERFACE, "NRestarts"), (SERVICE_INTERFACE, "ReloadResult")]
    restart_count, reload_result = bus.read_properties(path, properties)
    return bool(reload_result != "success" or restart_count >= MIN_CRASH_COUNT)
