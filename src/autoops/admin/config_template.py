"""Generates the initial configuration from the running services. It enables no deletion."""

import os

from autoops.admin.discovery.containers import discover_workloads
from autoops.admin.discovery.dependencies import discover_dependencies
from autoops.admin.discovery.probe_selection import ProbeSelection, select_probe
from autoops.admin.discovery.servers import DiscoveredServer, discover_servers
from autoops.admin.discovery.tables import build_service_keys, format_table, format_value
from autoops.config.containers import ContainersConfig
from autoops.errors import HostError
from autoops.home import Home
from autoops.host import discovery, paths, timers
from autoops.host.containers import find_engine_address, list_usual_sockets
from autoops.host.containers.connection import open_engine
from autoops.model import FrozenStruct

_HEADER = """\
# autoops always watches CPU, memory, disks, the network and the system log.
# It changes only the services and paths that are configured in this file.
# Use any editor, or `autoops edit`, which validates the file before saving it.

# "repair" restarts and cleans as configured below. "watch" only reports what it would do.
mode = "{mode}"

[notify]
# Alert receivers, as Apprise URLs: "ntfys://host/topic", "mailtos://user:password@host".
urls = []
"""
_SERVICE_EXAMPLE = """\
# A program that autoops starts and keeps running.
# [[service]]
# name = "worker"
# command = ["python3", "worker.py"]
"""
_JOB_EXAMPLE = """\
# Report this timer's job if it is missed, fails or hangs.
# [[job]]
# name = {name}
# unit = {unit}
"""
_CONTAINERS_COMMENT = "# autoops restarts a container of these that crashes or is unhealthy.\n"
_TRANSIENT_CONTAINER_NOTE = "This may be a job: it has no restart policy, healthcheck or port.\n"
_EXAMPLES = """\
# Report changes to these files.
# [[watch]]
# path = {watch}

# Delete old files. Without such a rule, autoops cleans none of your directories.
# [[cleanup]]
# path = {cleanup}
# older_than = "7d"

# [[backup]]
# name = "site"
# sources = [{source}]
# destination = {destination}
"""


class ConfigTemplate(FrozenStruct, frozen=True):
    services: list[str]
    logs: list[str]
    text: str


def generate_config(home: Home, *, watch_only: bool) -> ConfigTemplate:
    servers = discover_servers()
    upstreams = [upstream for server in servers for upstream in server.config.upstreams]
    selections = {server.name: select_probe(server, upstreams) for server in servers}
    probed_endpoints = {
        endpoint
        for server in servers
        if selections[server.name].url
        for endpoint in server.endpoints
    }
    # If every upstream has a probe, the proxy's errors about upstreams are redundant: the probe
    # reports an outage, and distinguishes it from a deployment.
    are_upstreams_probed = {upstream.endpoint for upstream in upstreams} <= probed_endpoints
    logs = discovery.find_error_logs(
        ignore_upstream_errors=bool(upstreams) and are_upstreams_probed
    )
    names = [server.name for server in servers]
    container_names, container_blocks = _format_containers(names)
    blocks = [
        _HEADER.format(mode="watch" if watch_only else "repair"),
        _format_services(home, servers, selections) if servers else _SERVICE_EXAMPLE,
        *container_blocks,
        *(format_table("log", {"path": path, **keys}) for path, keys in logs.items()),
        *(
            _JOB_EXAMPLE.format(
                name=format_value(unit.removesuffix(".timer")), unit=format_value(unit)
            )
            for unit in timers.list_local_timers()
        ),
        _EXAMPLES.format_map(
            {key: format_value(path) for key, path in discovery.EXAMPLE_PATHS.items()}
        ),
    ]
    return ConfigTemplate(names + container_names, list(logs), "\n".join(blocks))


def _format_containers(unit_names: list[str]) -> tuple[list[str], list[str]]:
    """Return the names of the services that are containers, and the blocks that configure them."""
    try:
        if not (address := find_engine_address(ContainersConfig())):
            return [], []
        workloads = discover_workloads(open_engine(ContainersConfig()))
    except HostError as error:
        return [], [_format_comment(f"No container is listed: {error}")]
    names: list[str] = []
    blocks = []
    # An installed autoops does not inherit DOCKER_HOST.
    default_socket = next(filter(os.path.exists, list_usual_sockets()), None)
    if address != f"unix://{default_socket}":
        blocks.append(f"[containers]\nsocket = {format_value(address)}\n")
    for workload in workloads:
        keys = workload.build_service_keys([*unit_names, *names])
        table = format_table("service", keys)
        if workload.is_persistent:
            blocks.append(table if names else _CONTAINERS_COMMENT + table)
            names.append(keys["name"])
        else:
            blocks.append(_format_comment(_TRANSIENT_CONTAINER_NOTE + table))
    return names, blocks


def _format_comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in text.splitlines())


def _format_services(
    home: Home, servers: list[DiscoveredServer], selections: dict[str, ProbeSelection]
) -> str:
    graph = discover_dependencies(
        servers, {name: selection.url for name, selection in selections.items()}
    )
    tables = []
    for server in servers:
        selection = selections[server.name]
        keys = build_service_keys(home, server, selection, graph.get(server.name, ()))
        note = f"# No probe is set, because this one failed: {selection.failure}\n"
        tables.append(format_table("service", keys) + (note if selection.failure else ""))
    if paths.is_admin():
        comment = (
            "# autoops restarts these after a crash or a hang. Each probe passed during `init`.\n"
            '# With repair = "proven", a restart needs approval until its drill has passed.\n'
        )
    else:
        comment = "# autoops only watches these: restarting them needs administrator rights.\n"
    return comment + "\n".join(tables)
