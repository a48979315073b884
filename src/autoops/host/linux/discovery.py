"""Lists the running systemd services, and the logs of common servers."""

import glob
import os
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable

from autoops.errors import HostError
from autoops.host import commands, log_filters
from autoops.host.linux import process_tree, procfs
from autoops.host.linux.paths import has_systemd
from autoops.host.linux.server_configs import read_server_config as read_server_config
from autoops.host.types.discovery import RunningService

assert sys.platform == "linux"

EXAMPLE_PATHS = {
    "watch": "/etc/ssh",
    "cleanup": "/var/tmp/builds",
    "source": "/srv/site",
    "destination": "/mnt/backup",
}

_PROPERTIES = (
    "Id,Names,ActiveState,UnitFileState,Type,Transient,FragmentPath,ControlGroup,TriggeredBy,"
    "PartOf,Requires,BindsTo,After,Wants"
)
_BOOT_STATES = ("enabled", "enabled-runtime", "generated")
_ACCEPTS_CONNECTIONS = "00010000"  # __SO_ACCEPTCON

# Servers also log errors that any client can cause. Those do not indicate a server fault.
_APACHE_FILTERS = {
    "ignore": [
        "AH(00126|00128|01276|01630|01797|02032|10244)",
        "not found or unable to stat|Primary script unknown",
    ]
}
_LOG_FILTERS: dict[str, dict[str, list[str]]] = {
    "/var/log/nginx/*error.log": {
        "ignore": [
            "No such file or directory|is not found|Primary script unknown",
            "is forbidden|access forbidden|SSL_do_handshake|limiting requests",
            "SSL_read|client intended to send too large|password mismatch|was not found in",
            "open socket #.* left in connection|: aborting$",  # at a reload
        ]
    },
    "/var/log/apache2/*error.log": _APACHE_FILTERS,
    "/var/log/httpd/*error_log": _APACHE_FILTERS,
    "/var/log/postgresql/*.log": log_filters.POSTGRESQL,
    "/var/log/mysql/error.log": {},
    "/var/log/mariadb/mariadb.log": {},
    "/var/log/mysqld.log": {},
    "/var/log/mongodb/mongod.log": {},
    "/var/log/php*-fpm.log": {},
    "/var/log/php-fpm/error.log": {},
    "/var/log/rabbitmq/*.log": {},
    "/var/log/tomcat*/catalina.out": {},
}
# A proxy logs one of these for every request while its upstream is being restarted.
_APACHE_UPSTREAM_ERRORS = "AH(00898|00940|00957|00959|01067|01075|01079|01102|01114|02454)"
_UPSTREAM_ERRORS = {
    "/var/log/nginx/*error.log": (
        "(Connection (refused|reset)|timed out|prematurely closed|no live upstreams).* upstream"
    ),
    "/var/log/apache2/*error.log": _APACHE_UPSTREAM_ERRORS,
    "/var/log/httpd/*error_log": _APACHE_UPSTREAM_ERRORS,
}


def list_services() -> list[RunningService]:
    """Return the running daemons, except systemd's own, jobs and on-demand services."""
    if not has_systemd():
        return []
    command = ["systemctl", "show", f"--property={_PROPERTIES}", "*.service"]
    result = commands.run(command, timeout_s=60)
    result.require_success("cannot list the services")
    units: list[dict[str, str]] = [
        defaultdict(str, re.findall(r"(\w+)=(.*)", block))
        for block in result.stdout.strip().split("\n\n")
    ]
    group_unit_ids = {unit["Id"] for unit in units if unit["Type"] == "oneshot"}
    # In a list, systemctl quotes each name that contains a backslash.
    return [
        RunningService(
            unit["Id"].removesuffix(".service"),
            tuple(shlex.split(unit["Names"])),
            tuple(pids),
            is_persistent=unit["UnitFileState"] in _BOOT_STATES or _is_custom_unit(unit),
            parent_unit_names=tuple(group_unit_ids.intersection(shlex.split(unit["PartOf"]))),
            required_names=tuple(shlex.split(f"{unit['Requires']} {unit['BindsTo']}")),
            ordered_after_names=tuple(shlex.split(f"{unit['After']} {unit['Wants']}")),
        )
        for unit in units
        if _is_daemon(unit) and (pids := process_tree.list_cgroup_pids(unit["ControlGroup"]))
    ]


def find_error_logs(*, ignore_upstream_errors: bool) -> dict[str, dict[str, list[str]]]:
    """Return the `[[log]]` keys for each known glob whose files exist and are readable."""
    logs = {}
    for pattern, filters in _LOG_FILTERS.items():
        if (files := glob.glob(pattern)) and all(os.access(file, os.R_OK) for file in files):
            logs[pattern] = filters
            if ignore_upstream_errors and pattern in _UPSTREAM_ERRORS:
                logs[pattern] = {"ignore": [*filters["ignore"], _UPSTREAM_ERRORS[pattern]]}
    return logs


def list_unix_listeners(pids: Iterable[int]) -> set[str]:
    """Return the paths of the stream sockets that `pids` listen on."""
    inodes = _list_socket_inodes(pids)
    with open("/proc/net/unix", errors="replace") as lines:
        rows = [line.rstrip("\n").split(maxsplit=7) for line in lines]
    return {
        os.path.realpath(path)
        for _, _, _, flags, _, _, inode, path in (row for row in rows if len(row) == 8)
        if flags == _ACCEPTS_CONNECTIONS and inode in inodes and path.startswith("/")
    }


def list_unix_connections(pids: Iterable[int]) -> set[str]:
    """Return the socket paths that `pids` are connected to. This needs ss(8): /proc lacks them."""
    try:
        output = commands.run(["ss", "-Hxn"], timeout_s=30).stdout
    except HostError:
        return set()
    inodes = _list_socket_inodes(pids)
    return {
        os.path.realpath(path)
        for path, peer_inode in re.findall(r"(?m)^u_str .* (/\S+) +\d+ +\* +(\d+)", output)
        if peer_inode in inodes
    }


def _list_socket_inodes(pids: Iterable[int]) -> set[str]:
    targets = (target for _, _, target in procfs.list_descriptors(3.0, pids))
    return {target[8:-1] for target in targets if target.startswith("socket:[")}


def _is_daemon(unit: dict[str, str]) -> bool:
    triggers = unit["TriggeredBy"]
    is_job = unit["Type"] == "oneshot" or re.search(r"\.(timer|path)\b", triggers)
    is_on_demand = unit["Type"] == "dbus" and not _is_custom_unit(unit)
    is_connection = triggers and re.search(r"@\d+-", unit["Id"])  # of a socket with Accept=yes
    return (
        unit["ActiveState"] in ("active", "reloading")
        and unit["Transient"] != "yes"
        and not unit["Id"].startswith(("systemd-", "user@", "autoops.", "autoops-"))
        and "getty" not in unit["Id"]
        and not (is_job or is_on_demand or is_connection)
    )


def _is_custom_unit(unit: dict[str, str]) -> bool:
    return not unit["FragmentPath"].startswith(("/lib/", "/usr/lib/"))
