"""A transient systemd timer for this boot, and unit files of the same name for later boots.

The transient timer starts in one call, and stops after the files are gone. So a caller that is
killed at any point leaves no file without a running timer. Nothing needs a `daemon-reload`, which
would also apply the operator's pending edits.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from autoops.errors import HostError
from autoops.host import atomic_write, commands
from autoops.host.linux.paths import has_systemd, is_admin
from autoops.host.linux.unit_files import escape_argument

assert sys.platform == "linux"

_UNIT_DIRECTORY = Path("/etc/systemd/system")
_UNIT_SETTINGS = ("After=dbus.service", "StartLimitIntervalSec=0")
# A failed or killed run must not leave a failed unit, which would be a finding.
_SERVICE_SETTINGS = ("Type=oneshot", "TimeoutStartSec=10min", "SuccessExitStatus=1 SIGKILL SIGTERM")
_TIMER_SETTINGS = ("OnActiveSec=10", "OnUnitInactiveSec=10", "AccuracySec=1")
_COMMAND_TIMEOUT_S = 30


def get_unavailable_reason() -> str:
    """Return why no timer can be armed, or "" if one can."""
    if not has_systemd():
        return "systemd is not running"
    if not is_admin():
        return "only root can create a systemd timer"
    return "" if os.access(_UNIT_DIRECTORY, os.W_OK) else f"{_UNIT_DIRECTORY} is read-only"


def list_paths(name: str) -> list[Path]:
    """Return the files that `arm` creates."""
    names = (f"{name}.service", f"{name}.timer", f"timers.target.wants/{name}.timer")
    return [_UNIT_DIRECTORY / file_name for file_name in names]


def arm(name: str, command: Sequence[str], description: str) -> None:
    """Run `command` as root every ten seconds, also after a reboot, until `disarm`."""
    options = (
        *("--no-ask-password", "--collect", f"--unit={name}", f"--description={description}"),
        *(f"--property={setting}" for setting in _UNIT_SETTINGS + _SERVICE_SETTINGS),
        *(f"--timer-property={setting}" for setting in _TIMER_SETTINGS),
    )
    arguments = (argument.replace("$", "$$") for argument in command)
    result = commands.run(["systemd-run", *options, "--", *arguments], timeout_s=_COMMAND_TIMEOUT_S)
    result.require_success(f"cannot start {name}.timer")
    service_path, timer_path, link_path = list_paths(name)
    header = ("[Unit]", f"Description={description}")
    exec_start = f"ExecStart={' '.join(map(escape_argument, command))}"
    _write_unit(service_path, *header, *_UNIT_SETTINGS, "[Service]", *_SERVICE_SETTINGS, exec_start)
    _write_unit(timer_path, *header, "[Timer]", *_TIMER_SETTINGS)
    link_path.parent.mkdir(exist_ok=True)
    link_path.symlink_to(timer_path)
    for directory in (_UNIT_DIRECTORY, link_path.parent):
        atomic_write.sync_directory(directory)


def disarm(name: str) -> None:
    """Remove the timer, if it exists. A run of its command that is in progress continues."""
    for path in reversed(list_paths(name)):
        path.unlink(missing_ok=True)
    result = _run_systemctl("stop", f"{name}.timer")
    if _run_systemctl("is-active", f"{name}.timer").exit_code == 0:
        raise HostError(f"cannot stop {name}.timer: {result.error_summary}")
    _run_systemctl("reset-failed", f"{name}.timer")  # a timer fails if its unit file vanishes


def _write_unit(path: Path, *lines: str) -> None:
    """Write in place, because `disarm` could not identify the temporary file of a killed writer."""
    path.write_text("".join(f"{line}\n" for line in lines))
    path.chmod(0o644)
    atomic_write.sync_files([path])


def _run_systemctl(*arguments: str) -> commands.CommandResult:
    return commands.run(
        ["systemctl", "--no-ask-password", *arguments], timeout_s=_COMMAND_TIMEOUT_S
    )
