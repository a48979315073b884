"""Reads, controls and watches systemd services."""

import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from fnmatch import fnmatchcase

from msgspec.structs import replace

from autoops.errors import HostError
from autoops.host import commands
from autoops.host.linux import packages, process_tree
from autoops.host.linux.bus import (
    MANAGER_INTERFACE,
    MANAGER_PATH,
    SYSTEMD_BUS_NAME,
    UNIT_INTERFACE,
    BusReplyError,
    SystemdBus,
    acquire_bus,
)
from autoops.host.linux.paths import has_systemd
from autoops.host.linux.units import list_members, read_state
from autoops.host.polling import wait_until
from autoops.host.types.services import UP_PHASES, ServicePhase, ServiceState
lazy from autoops.host.linux import unit_exits

assert sys.platform == "linux"

_NON_SERVICE_SUFFIXES = tuple(
    f".{unit_type}"
    for unit_type in ("socket", "timer", "target", "mount", "path", "slice", "scope", "swap")
)
_PROTECTED_PATTERNS_BY_REASON = {
    "it provides login access": "ssh sshd ssh@* sshd@* dropbear getty@* serial-getty@*",
    "it provides the network connection": "networking network NetworkManager systemd-networkd",
    "the operating system depends on it": (
        "dbus dbus-broker systemd-journald systemd-logind systemd-udevd polkit user@*"
    ),
    "it shuts down this machine": "systemd-poweroff systemd-reboot systemd-halt systemd-kexec",
    "it is autoops itself": "autoops autoops-*",
}
_MAX_BOOT_DURATION_S = 300
_RECONNECT_DELAY_S = 1.0
_DEACTIVATION_DEBOUNCE_S = 0.1


class ServiceManager:
    """A client for systemd that connects at first use and after an error. Not thread-safe."""

    def __init__(self) -> None:
        self._connection: SystemdBus | None = None

    def get_state(self, name: str) -> ServiceState:
        if name.endswith(_NON_SERVICE_SUFFIXES):
            return ServiceState(
                ServicePhase.MISSING, cause="is not a service, but another kind of unit"
            )
        try:
            return self._read_state(name)
        except HostError:
            self.close()  # dbus may have been restarted since the connection was made
            return self._read_state(name)

    def list_pids(self, state: ServiceState) -> list[int]:
        return process_tree.list_cgroup_pids(state.group) or process_tree.list_descendants(
            state.pid
        )

    def owns_process(self, name: str, pid: int) -> bool:
        state = self.get_state(name)
        return not process_tree.get_service_units(pid).isdisjoint((*state.names, *state.members))

    def describe_last_exit(self, state: ServiceState) -> str:
        """Return how the previous run ended, or "" if that is not known."""
        return unit_exits.describe_last_exit(state.names[0])

    def start(self, name: str, timeout_s: float) -> None:
        """Start the service. Like `stop` and `restart`, wait at most `timeout_s` for the job."""
        name = self._select_unit_to_start(name)
        self._reset_failed(name)
        self._bus.run_job(timeout_s, "StartUnit", "ss", _get_unit_name(name), "replace")

    def stop(self, name: str, timeout_s: float) -> None:
        self._bus.run_job(timeout_s, "StopUnit", "ss", _get_unit_name(name), "replace")

    def restart(self, name: str, timeout_s: float, *, kill_after_s: float | None = None) -> None:
        """Restart the service in one systemd job, which completes even if autoops exits.

        With `kill_after_s`, send SIGKILL if the service has not stopped after that time.
        """
        name = self._select_unit_to_start(name, is_hung=kill_after_s is not None)
        self._reset_failed(name)
        if kill_after_s is None:
            self._bus.run_job(timeout_s, "RestartUnit", "ss", _get_unit_name(name), "replace")
            return
        old_run_id = self.get_state(name).run_id
        self._send_signal(name, signal.SIGCONT)  # a frozen process cannot handle SIGTERM
        self._bus.call("RestartUnit", "ss", _get_unit_name(name), "replace")

        def has_restarted() -> bool:
            state = self.get_state(name)
            return state.run_id != old_run_id and state.phase is not ServicePhase.STARTING

        if not wait_until(lambda: self.get_state(name).run_id != old_run_id, kill_after_s, 0.05):
            self._send_signal(name, signal.SIGKILL)
        wait_until(has_restarted, timeout_s, 0.05)

    def is_enabled(self, name: str) -> bool:
        return str(self._read_property(name, "UnitFileState")) in ("enabled", "static", "generated")

    def enable(self, name: str) -> None:
        if not self._bus.call(
            "EnableUnitFiles", "asbb", [self._read_property(name, "Id")], False, False
        ):
            raise HostError(f"{name} cannot be enabled: its unit file has no [Install] section")
        self._bus.call("Reload")

    def disable(self, name: str) -> None:
        self._bus.call("DisableUnitFiles", "asb", [self._read_property(name, "Id")], False)
        self._bus.call("Reload")

    def is_booting(self) -> bool:
        properties = [
            (MANAGER_INTERFACE, "SystemState"),
            (MANAGER_INTERFACE, "UserspaceTimestampMonotonic"),
        ]
        state, boot_started_us = self._bus.read_properties(MANAGER_PATH, properties)
        # One stuck job can keep systemd in the state `starting` indefinitely.
        is_recent_boot = time.monotonic() - boot_started_us / 1e6 < _MAX_BOOT_DURATION_S
        return state in ("initializing", "starting") and is_recent_boot

    def is_upgrading(self, name: str) -> bool:
        """Return whether the service's package is being installed, upgraded or removed."""
        return packages.is_package_changing(lambda: self._read_property(name, "FragmentPath"))

    def close(self) -> None:
        if self._connection:
            self._connection.release()
            self._connection = None

    @property
    def _bus(self) -> SystemdBus:
        self._connection = self._connection or SystemdBus.acquire()
        return self._connection

    def _read_state(self, name: str) -> ServiceState:
        try:
            state = read_state(self._bus, _get_object_path(name))
        except BusReplyError:
            if _load_unit(self._bus, name):
                raise
            return ServiceState(ServicePhase.MISSING, cause="is not a valid systemd unit name")
        if state.phase is ServicePhase.MISSING and (exact_name := self._find_case_variant(name)):
            return replace(state, cause=f'{state.cause}; letter case matters: write "{exact_name}"')
        return state

    def _select_unit_to_start(self, name: str, *, is_hung: bool = False) -> str:
        """Return the unit to start for `name`: for a group, its failed member if there is one.

        A restart of the group would also restart its healthy members.
        """
        if not (members := list_members(self._bus, _get_object_path(name))):
            return name
        state = self.get_state(name)
        if state.members and state.phase not in UP_PHASES:
            return state.names[0]
        return members[0] if is_hung and state.members and len(members) == 1 else name

    def _find_case_variant(self, name: str) -> str:
        pattern = "".join(
            f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in _get_unit_name(name)
        )
        files = self._bus.call("ListUnitFilesByPatterns", "asas", [], [pattern])
        units = [path.rpartition("/")[2] for path, _ in files]
        return next(
            (unit.removesuffix(".service") for unit in units if unit != _get_unit_name(name)), ""
        )

    def _read_property(self, name: str, property_name: str) -> str:
        return str(
            self._bus.read_properties(_get_object_path(name), [(UNIT_INTERFACE, property_name)])[0]
        )

    def _reset_failed(self, name: str) -> None:
        """Reset systemd's start limit, since the guard's budget replaces that limit."""
        # The reply is ignored, because it is an error if the unit is not loaded.
        self._bus.call_without_reply("ResetFailedUnit", "s", _get_unit_name(name))

    def _send_signal(self, name: str, signal_number: int) -> None:
        with suppress(BusReplyError):  # the unit has no process left
            self._bus.call("KillUnit", "ssi", _get_unit_name(name), "all", signal_number)


class ServiceWatcher:
    """Calls `on_change` from its own thread with a changed service's name, or None for all."""

    def __init__(self, names: Collection[str], on_change: Callable[[str | None], None]) -> None:
        self.is_subscribed = False
        """While this is False, changes are not reported and the caller must poll."""
        self._names, self._on_change = names, on_change
        self._bus: SystemdBus | None = None
        self._close_event = threading.Event()
        if has_systemd():
            threading.Thread(
                target=self._listen_with_reconnect, name="systemd", daemon=True
            ).start()

    def close(self) -> None:
        self._close_event.set()
        if self._bus:
            self._bus.interrupt()

    def _listen_with_reconnect(self) -> None:
        delay_s = 0.0
        while not self._close_event.wait(delay_s):
            with suppress(HostError), closing(SystemdBus()) as self._bus:
                self._receive_signals(self._bus)
            delay_s = (
                _RECONNECT_DELAY_S
                if self.is_subscribed
                else min(2 * delay_s + _RECONNECT_DELAY_S, 60)
            )
            self.is_subscribed = False

    def _receive_signals(self, bus: SystemdBus) -> None:
        bus.add_signal_match(sender=SYSTEMD_BUS_NAME, path=MANAGER_PATH, member="Reloading")
        bus.add_signal_match(member="NameOwnerChanged", first_argument=SYSTEMD_BUS_NAME)
        names_by_path: dict[str, set[str]] = {}
        self._subscribe(bus, names_by_path)
        # A crashed unit is `deactivating` for a moment. Wait, so that the check reads its final
        # state.
        stopping_names: set[str] = set()
        while not self._close_event.is_set():
            match bus.receive_signal(_DEACTIVATION_DEBOUNCE_S if stopping_names else 3600):
                case (path, "PropertiesChanged", (_, {"ActiveState": (_, "deactivating")}, _)):
                    stopping_names |= names_by_path.get(path, set())
                case (path, "PropertiesChanged", _):
                    stopping_names -= names_by_path.get(path, set())
                    for name in names_by_path.get(path, ()):
                        self._on_change(name)
                case None:
                    while stopping_names:
                        self._on_change(stopping_names.pop())
                case (_, "Reloading", (False,)):
                    self._subscribe(bus, names_by_path)
                case (_, "NameOwnerChanged", (_, _, owner)) if owner:  # after daemon-reexec
                    self._subscribe(bus, names_by_path)

    def _subscribe(self, bus: SystemdBus, names_by_path: dict[str, set[str]]) -> None:
        try:
            bus.call("Subscribe")
        except BusReplyError as error:
            if error.name != "AlreadySubscribed":
                raise
        for name in self._names:
            if not (path := _load_unit(bus, name)):
                continue
            for unit_path in (
                path,
                *(_load_unit(bus, member) for member in list_members(bus, path)),
            ):
                if unit_path not in names_by_path:
                    bus.add_signal_match(
                        path=unit_path, member="PropertiesChanged", first_argument=UNIT_INTERFACE
                    )
                names_by_path.setdefault(unit_path, set()).add(name)
            # systemd unloads an inactive, unreferenced unit, and its exit status is then lost.
            # A transient unit must be unloaded, or its name could not be used again.
            properties = [(UNIT_INTERFACE, "LoadState"), (UNIT_INTERFACE, "Transient")]
            if bus.read_properties(path, properties) == ["loaded", False]:
                with suppress(BusReplyError):  # RefUnit needs root
                    bus.call("RefUnit", "s", _get_unit_name(name))
        self.is_subscribed = True
        self._on_change(None)


def is_shutting_down() -> bool:
    if not has_systemd():
        return False
    with suppress(HostError), acquire_bus() as bus:
        [state] = bus.read_properties(MANAGER_PATH, [(MANAGER_INTERFACE, "SystemState")])
        return bool(state == "stopping")
    with suppress(HostError):  # dbus stops during a shutdown, and systemctl does not need it
        return "stopping" in commands.run(["systemctl", "is-system-running"], timeout_s=5).stdout
    return False


def get_protection_reason(names: Collection[str]) -> str:
    """Return why the service with these `names` must never be stopped or restarted, or ""."""
    stems = [name.removesuffix(".service") for name in names]
    for reason, patterns in _PROTECTED_PATTERNS_BY_REASON.items():
        if any(fnmatchcase(stem, pattern) for stem in stems for pattern in patterns.split()):
            return reason
    return (
        "autoops runs inside it"
        if set(map(_get_unit_name, names)) & process_tree.get_service_units("self")
        else ""
    )


def is_same_service(first_name: str, second_name: str) -> bool:
    return _get_unit_name(first_name).casefold() == _get_unit_name(second_name).casefold()


def _get_unit_name(name: str) -> str:
    return name if name.endswith((".service", *_NON_SERVICE_SUFFIXES)) else f"{name}.service"


def _get_object_path(name: str) -> str:
    """Return the D-Bus path of the unit.

    Using the path makes systemd load it or resolve an alias.
    """
    label = re.sub(
        rb"^\d|[^A-Za-z\d]", lambda byte: b"_%02x" % byte[0][0], _get_unit_name(name).encode()
    )
    return f"{MANAGER_PATH}/unit/{label.decode()}"


def _load_unit(bus: SystemdBus, name: str) -> str:
    """Return the D-Bus path of the unit, or "" if `name` is not a valid unit name."""
    try:
        return str(bus.call("LoadUnit", "s", _get_unit_name(name)))
    except BusReplyError as error:
        if error.name == "InvalidArgs":
            return ""
        raise
