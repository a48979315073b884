"""Jobs as systemd services and timers."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from autoops.host import atomic_write, commands
from autoops.host.linux import unit_files
from autoops.host.linux.commands import SYSTEM_PATH
from autoops.host.linux.paths import has_systemd
from autoops.host.linux.unit_files import ENVIRONMENT_FILE, get_enabled_unit_name, get_service_name
from autoops.host.types.installation import SystemJob, SystemJobStatus
from autoops.units import Duration

assert sys.platform == "linux"

# Not /opt/autoops, where users put their own clone or virtual environment.
DIRECTORY = ENVIRONMENT_FILE.parent
SERVICE_PATH = SYSTEM_PATH
_ASSIGNMENT = re.compile(rb'^(\w+)="(?:[^"\\]|\\.)*"\n', re.MULTILINE | re.DOTALL)
_LAUNCHER_LINK = Path("/usr/local/bin/autoops")
_UNIT_DIRECTORY = Path("/etc/systemd/system")
_TIMER_STAMP_DIRECTORY = Path("/var/lib/systemd/timers")


def get_unsupported_reason() -> str:
    if not has_systemd():
        return (
            "systemd is not running; start `autoops run` with this machine's own supervisor,"
            " or each `autoops cycle` with cron"
        )
    return "" if os.geteuid() == 0 else "root is required; run the command with sudo"


def get_name_conflict_reason(names: Iterable[str]) -> str:
    """Return a reason if these jobs would replace a unit that the operator wrote or masked."""
    for path in (_UNIT_DIRECTORY / unit for unit in _list_unit_names(names)):
        if os.path.lexists(path) and not _is_managed_unit(path):
            return f"{path} was not written by autoops install; move it away, or unmask it"
    return ""


def render_definitions(jobs: Sequence[SystemJob], python: Path) -> dict[str, str]:
    units = (unit_files.render_units(job, python) for job in jobs)
    return {str(_UNIT_DIRECTORY / name): text for texts in units for name, text in texts.items()}


def save_environment(variables: Mapping[str, str]) -> str:
    """Add `variables` to the jobs' environment file, and return a note for the operator.

    Variables that were saved earlier stay, since an upgrade may be installed from another shell.
    """
    if not variables:
        return ""
    saved_content = ENVIRONMENT_FILE.read_bytes() if ENVIRONMENT_FILE.exists() else b""
    retained_content = _ASSIGNMENT.sub(
        lambda match: b"" if match[1].decode() in variables else match[0], saved_content
    )
    # systemd.exec(5) describes the quoting.
    escaped_values = {
        name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in variables.items()
    }
    new_assignments = "".join(f'{name}="{value}"\n' for name, value in escaped_values.items())
    atomic_write.write(
        ENVIRONMENT_FILE, retained_content + new_assignments.encode(errors="replace")
    )
    return f"saved {', '.join(sorted(variables))} in {ENVIRONMENT_FILE}"


def remove_environment() -> None:
    ENVIRONMENT_FILE.unlink(missing_ok=True)


def register_jobs(jobs: Sequence[SystemJob], python: Path) -> None:
    """Register and start `jobs`, without waiting. A cycle with an interval runs at once."""
    for path, text in render_definitions(jobs, python).items():
        atomic_write.write_public(Path(path), text)
    enabled_units = [get_enabled_unit_name(job.name) for job in jobs]
    immediate_services = [
        get_service_name(j.name) for j in jobs if j.timing and isinstance(j.timing.rule, Duration)
    ]
    _run_systemctl("daemon-reload")
    _run_systemctl("enable", *enabled_units)
    _run_systemctl("start", "--no-block", *enabled_units, *immediate_services)


def stop_jobs(names: Iterable[str]) -> None:
    if units := _list_managed_units(names):
        _run_systemctl("daemon-reload")
        _run_systemctl("stop", *units)
        _run_systemctl("reset-failed", *units, check=False)  # fails if a unit has not failed


def unregister_jobs(names: Iterable[str]) -> None:
    """Remove the units of jobs that are already stopped."""
    if units := _list_managed_units(names):
        _run_systemctl("disable", *units)
        for unit in units:
            (_UNIT_DIRECTORY / unit).unlink()
            (_TIMER_STAMP_DIRECTORY / f"stamp-{unit}").unlink(missing_ok=True)
        _run_systemctl("daemon-reload")


def get_job_status(name: str) -> SystemJobStatus:
    unit, service = get_enabled_unit_name(name), get_service_name(name)
    properties, service_properties = _get_unit_properties(unit), _get_unit_properties(service)
    if properties["LoadState"] != "loaded":
        problem = f"{unit} is {properties['LoadState']}"
    elif properties["UnitFileState"] != "enabled":
        problem = f"{unit} is {properties['UnitFileState']}, so it will not start at boot"
    elif properties["ActiveState"] != "active":
        problem = f"{unit} is {properties['ActiveState']} ({properties['SubState']})"
    else:
        problem = ""
    failure = f"journalctl -u {service}" if service_properties["ActiveState"] == "failed" else ""
    return SystemJobStatus(name, unit, problem, int(service_properties.get("MainPID", 0)), failure)


def get_exit_reason(name: str) -> str:
    """Return a reason, with the last log line, if a long-running job exited after its start."""
    unit = get_service_name(name)
    properties = _get_unit_properties(unit)
    if properties["SubState"] != "auto-restart" and properties.get("NRestarts", "0") == "0":
        return ""
    query = ["journalctl", "--quiet", "--output=cat", "--lines=1", f"_SYSTEMD_UNIT={unit}"]
    last_log_line = commands.run(query, timeout_s=30).stdout.strip()
    return (
        f"{unit} exited right after its start ({last_log_line or properties['Result']});"
        f" see: journalctl -u {unit}"
    )


def install_launcher(python: Path) -> None:
    """Create the command /usr/local/bin/autoops, unless that path exists."""
    launcher = python.with_name("autoops")
    atomic_write.write_public(
        launcher, f"#!{python} -I\nfrom autoops.cli import main\n\nmain()\n", 0o755
    )
    with suppress(FileExistsError, FileNotFoundError):
        _LAUNCHER_LINK.symlink_to(launcher)


def remove_launcher() -> None:
    if _LAUNCHER_LINK.is_symlink() and _LAUNCHER_LINK.readlink().is_relative_to(DIRECTORY):
        _LAUNCHER_LINK.unlink()


def _list_unit_names(names: Iterable[str]) -> list[str]:
    return [
        unit
        for name in names
        for unit in sorted({get_enabled_unit_name(name), get_service_name(name)})
    ]


def _list_managed_units(names: Iterable[str]) -> list[str]:
    return [unit for unit in _list_unit_names(names) if _is_managed_unit(_UNIT_DIRECTORY / unit)]


def _is_managed_unit(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(unit_files.HEADER.encode())


def _get_unit_properties(unit: str) -> dict[str, str]:
    property_names = "LoadState,UnitFileState,ActiveState,SubState,Result,MainPID,NRestarts"
    lines = _run_systemctl("show", "--all", f"--property={property_names}", unit).splitlines()
    return dict(line.split("=", 1) for line in lines)


def _run_systemctl(*arguments: str, check: bool = True) -> str:
    result = commands.run(["systemctl", *arguments], timeout_s=300)
    if check:
        result.require_success(f"systemctl {arguments[0]} failed")
    return result.stdout
