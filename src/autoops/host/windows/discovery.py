"""Lists the running third-party Windows services, and the logs of common servers."""

import glob
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

from autoops.errors import HostError
from autoops.host import log_filters
from autoops.host.types.discovery import RunningService, ServerConfig
from autoops.host.windows import process_tree, scm

assert sys.platform == "win32"

EXAMPLE_PATHS = {
    "watch": "C:/ProgramData/ssh",
    "cleanup": "C:/Builds",
    "source": "C:/inetpub/wwwroot",
    "destination": "D:/Backups",
}

_BUILTIN_SERVERS = {"w3svc", "was", "ftpsvc", "dns", "dhcpserver", "spooler"}
_UPDATER_KEYWORDS = ("update", "clicktorun")  # these start at boot and stop when they finish
_LOG_FILTERS: dict[str, dict[str, list[str]]] = {
    "C:/Program Files/PostgreSQL/*/data/log/*.log": log_filters.POSTGRESQL,
    "C:/ProgramData/MySQL/*/Data/*.err": {},
    "C:/Program Files/MongoDB/Server/*/log/mongod.log": {},
}


def list_services() -> list[RunningService]:
    """Return the running services that start at boot, except built-in and on-demand ones."""
    services = []
    for name, pid in scm.list_running_services().items():
        # Some services deny access even to an administrator.
        with suppress(HostError), scm.require_service(name) as service:
            if service.starts_at_boot and not service.has_start_trigger() and _is_server(service):
                processes = (
                    [] if service.is_process_shared(pid) else process_tree.list_descendants(pid)
                )
                pids = tuple(process.pid for process in processes)
                services.append(
                    RunningService(name, (name,), pids, required_names=service.dependencies)
                )
    return services


def find_error_logs(*, ignore_upstream_errors: bool) -> dict[str, dict[str, list[str]]]:
    """Return the `[[log]]` keys for each known glob whose files exist."""
    del ignore_upstream_errors
    return {pattern: filters for pattern, filters in _LOG_FILTERS.items() if glob.glob(pattern)}


def read_server_config(command_lines: Mapping[str, str]) -> ServerConfig:
    """Servers have no standard configuration directory on Windows."""
    del command_lines
    return ServerConfig()


def list_unix_listeners(pids: Iterable[int]) -> set[str]:
    del pids
    return set()


list_unix_connections = list_unix_listeners


def _is_server(service: scm.ScmService) -> bool:
    name, program = service.name.casefold(), os.path.expandvars(service.command_line).lstrip('"')
    if program.casefold().startswith(os.environ["SYSTEMROOT"].casefold() + "\\"):
        return name in _BUILTIN_SERVERS
    return not any(keyword in name for keyword in _UPDATER_KEYWORDS)
