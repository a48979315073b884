"""The text of autoops's systemd units."""

import os
import re
from pathlib import Path

from autoops.config.schedule import CycleTiming
from autoops.host.linux import on_calendar
from autoops.host.linux.access import GROUP
from autoops.host.types.installation import DAEMON_JOB, DASHBOARD_JOB, SystemJob
from autoops.units import Duration

HEADER = "# Written by `autoops install`, which replaces it. Add to it with `systemctl edit`.\n"

ENVIRONMENT_FILE = Path("/opt/autoops-service/environment")

# `command` services, plugins and repairs inherit any restriction. NoNewPrivileges would disable
# file capabilities and sudo, and a capability or system call filter would break repairs such as
# modprobe or swapon. ProtectSystem, PrivateTmp and their like would show autoops false mounts.
_PRIVILEGED_SETTINGS = f"""\
User=root
SyslogIdentifier=autoops
KillMode=mixed
OOMPolicy=continue
EnvironmentFile=-{ENVIRONMENT_FILE}
"""
# The watchdog's default SIGABRT would leave a core file that contains the configured secrets.
_DAEMON_SETTINGS = f"""\
Type=notify
TimeoutStartSec=300
WatchdogSec=60
WatchdogSignal=SIGKILL
{_PRIVILEGED_SETTINGS}"""
_LOOPBACK_ONLY_SETTINGS = "IPAddressDeny=any\nIPAddressAllow=localhost\n"
# DynamicUser also makes every filesystem read-only.
# ProtectKernelTunables and ProtectControlGroups would mount a fresh /proc, which in a container
# shows another boot id than autoops sees. An unprivileged user can write to neither anyway.
_DASHBOARD_SETTINGS = f"""\
Type=exec
DynamicUser=yes
SupplementaryGroups={GROUP}
SyslogIdentifier=autoops
StandardOutput=null
StandardError=journal
CapabilityBoundingSet=
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
PrivateDevices=yes
ProtectClock=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
"""


def get_service_name(job_name: str) -> str:
    return "autoops.service" if job_name == DAEMON_JOB else f"autoops-{job_name}.service"


def get_enabled_unit_name(job_name: str) -> str:
    """Return the name of the job's unit that starts at boot."""
    return (
        get_service_name(job_name)
        if job_name in (DAEMON_JOB, DASHBOARD_JOB)
        else f"autoops-{job_name}.timer"
    )


def render_units(job: SystemJob, python: Path) -> dict[str, str]:
    """Return the text of each of the job's units, by unit name."""
    # With -I, neither the environment nor the working directory can add code.
    arguments = (str(python), "-I", "-m", "autoops", *job.arguments)
    exec_start = f"ExecStart={' '.join(map(escape_argument, arguments))}\n"
    if not job.timing:
        description, settings = "watches and repairs this machine", _DAEMON_SETTINGS
        if job.name == DASHBOARD_JOB:
            description = "dashboard"
            settings = _DASHBOARD_SETTINGS + ("" if job.exposed else _LOOPBACK_ONLY_SETTINGS)
        return {
            get_service_name(job.name): (
                f"{_format_unit_section(description)}[Service]\n{exec_start}Restart=always\n"
                f"RestartSec=2\n{settings}\n[Install]\nWantedBy=multi-user.target\n"
            )
        }
    return {
        get_service_name(job.name): (
            f"{_format_unit_section(f'{job.name} cycle')}[Service]\n{exec_start}Type=oneshot\n"
            f"TimeoutStartSec={job.timeout_s:.0f}\n{_PRIVILEGED_SETTINGS}"
        ),
        get_enabled_unit_name(job.name): (
            f"{HEADER}[Unit]\nDescription=autoops: {job.name} cycle, {job.timing}\n\n"
            f"[Timer]\n{_format_timer_settings(job.timing)}AccuracySec=1\n\n"
            "[Install]\nWantedBy=timers.target\n"
        ),
    }


def _format_timer_settings(timing: CycleTiming) -> str:
    if events := on_calendar.build_calendar_events(timing):
        return "".join(f"OnCalendar={event}\n" for event in events) + "Persistent=true\n"
    assert isinstance(timing.rule, Duration)
    # A monotonic timer loses its last run time at a reboot, so it also runs soon after each boot.
    return f"OnActiveSec={min(timing.rule, 120):.0f}\nOnUnitActiveSec={timing.rule:.0f}\n"


def _format_unit_section(description: str) -> str:
    return (
        f"{HEADER}[Unit]\nDescription=autoops: {description}\n"
        "After=network.target remote-fs.target dbus.service\nStartLimitIntervalSec=0\n\n"
    )


def escape_argument(argument: str) -> str:
    """Escape `argument`, which may contain any bytes, as systemd.service(5) describes."""
    escaped = re.sub(rb"[^\w/.%$-]", lambda byte: rb"\x%02x" % byte[0][0], os.fsencode(argument))
    return escaped.decode().replace("%", "%%").replace("$", "$$")
