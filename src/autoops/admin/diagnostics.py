"""The read-only sections of `doctor` that compare the configuration with the machine."""

import dataclasses
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from msgspec.structs import replace

from autoops.admin.diagnostic_result import Diagnostic
from autoops.config.addresses import get_port
from autoops.config.backups import BackupConfig
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError, HostError, format_error
from autoops.host import network, processes, services
from autoops.host.containers.ports import is_port_proxy
from autoops.host.probes import ProbeResult, probe_url
from autoops.model import RULES_CALLER, Status
from autoops.skills.discovery.dependencies import discover_dependencies
from autoops.skills.discovery.probe_selection import (
    ProbeSelection,
    build_url,
    guess_http_probe,
    suggest_probe,
)
from autoops.skills.discovery.servers import (
    DiscoveredServer,
    discover_servers,
    get_tcp_listener_pids,
)
from autoops.skills.discovery.tables import build_service_keys, format_table, format_value
from autoops.tools.backups import job_state
from autoops.tools.backups.backends.factory import create_backend
from autoops.tools.backups.dumps.dumper import list_connection_failures
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.lookup import find_service_by_pid
from autoops.tools.services.probe import describe_probe, probe_service
from autoops.units import Duration, format_count

_MAX_CONCURRENT_PROBES = 16
_REPOSITORY_TIMEOUT = Duration(30)
_MISSING_REPOSITORY_PATTERN = r"(?i)does not exist|no such file"
_SYSTEM_PROGRAMS = ("system", "svchost", "lsass", "wininit", "services", "spoolsv")


def check_probes(ctx: Context) -> Iterator[Diagnostic]:
    probed_services = [service for service in ctx.config.services if service.has_probe]
    network_config = ctx.config.network
    with ThreadPoolExecutor(_MAX_CONCURRENT_PROBES) as pool:
        service_results = pool.map(probe_service, probed_services)
        target_results = pool.map(
            lambda url: probe_url(url, network_config.timeout), network_config.targets
        )
    for service, result in zip(probed_services, service_results, strict=True):
        yield _evaluate_probe(ctx, service, result)
    for url, result in zip(network_config.targets, target_results, strict=True):
        subject = f"the target {url.partition('?')[0]}"
        if result.is_ok:
            yield Diagnostic(Status.OK, f"{subject} responds")
        else:
            yield Diagnostic(
                Status.CRITICAL, f"{subject} fails: {result.error_message}", "check its address"
            )


def _evaluate_probe(ctx: Context, service: ServiceConfig, result: ProbeResult) -> Diagnostic:
    if result.is_ok:
        return Diagnostic(Status.OK, f"{service.name} passes its probe, {describe_probe(service)}")
    summary = f"{service.name} fails its probe, {describe_probe(service)}: {result.error_message}"
    try:
        with open_backend(ctx, service) as backend:
            state = backend.get_state()
            pids = set(backend.list_pids(state))
    except HostError:
        return Diagnostic(Status.CRITICAL, summary, "check the probe")
    settled_phases = (*services.UP_PHASES, services.ServicePhase.CRASHED)
    if result.is_starting or state.phase not in settled_phases:
        return Diagnostic(
            Status.WARNING, summary, "run `autoops doctor` again once the service is running"
        )
    listener_pids = get_tcp_listener_pids() if result.is_refused else {}
    if ports := sorted(
        {listener.port for listener in listener_pids if pids.intersection(listener_pids[listener])}
    ):
        port_list = ", ".join(map(str, ports))
        advice = f"check the probe's address: {service.name} listens on port {port_list}"
        return Diagnostic(Status.CRITICAL, summary, advice)
    return Diagnostic(Status.CRITICAL, summary, "check the service and its probe")


def check_backups(ctx: Context) -> Iterator[Diagnostic]:
    for job in ctx.config.backups:
        try:
            yield Diagnostic(Status.OK, f"{job.name}: {_inspect_storage(ctx, job)}")
        except (AutoopsError, OSError) as error:
            yield Diagnostic(Status.CRITICAL, f"{job.name}: {format_error(error)}")
        for failure in list_connection_failures(job):
            yield Diagnostic(Status.CRITICAL, f"{job.name}: {failure}")


def _inspect_storage(ctx: Context, job: BackupConfig) -> str:
    """Return the state of the job's destination. Raise if a backup to it would fail."""
    state, location = job_state.load(ctx, job), job_state.format_destination(job)
    if state.is_mounted_by_hooks(job):
        return f"{location} was not examined, because before_command may provide it"
    # restic commands have a timeout only if the caller is non-interactive.
    noninteractive_ctx = dataclasses.replace(ctx, caller=RULES_CALLER)
    backend = create_backend(noninteractive_ctx, replace(job, timeout=_REPOSITORY_TIMEOUT))
    backend.check_available(state)
    directory = job.get_local_directory(ctx.home.config_dir)
    if directory and not os.access(directory, os.W_OK | os.X_OK):
        raise HostError(f"cannot write to {directory}; check its permissions and its mount options")
    try:
        return f"{location} contains {format_count(len(backend.list_versions()), 'version')}"
    except HostError as error:
        if state.is_initialized or not re.search(_MISSING_REPOSITORY_PATTERN, str(error)):
            raise
        return f"{location} has no repository yet; the first backup creates it"


def check_coverage(ctx: Context) -> Iterator[Diagnostic]:
    """Report unwatched servers and listeners.

    No listener is contacted, so the suggested probes are untested.
    """
    servers = discover_servers()
    diagnostics = [*_find_unwatched_servers(ctx, servers), *_find_unwatched_listeners(ctx, servers)]
    yield from diagnostics or [
        Diagnostic(Status.OK, "no unwatched service or TCP listener was found")
    ]


def _find_unwatched_servers(ctx: Context, servers: list[DiscoveredServer]) -> Iterator[Diagnostic]:
    configured_services = {server.name: _find_configured_service(ctx, server) for server in servers}
    graph = {} if all(configured_services.values()) else discover_dependencies(servers, {})
    for server in servers:
        url = suggest_probe(server)
        guessed_url = "" if url else guess_http_probe(server)
        hint = (
            f"# If the service uses HTTP:\n# probe = {format_value(guessed_url)}"
            if guessed_url
            else ""
        )
        if not (service := configured_services[server.name]):
            dependencies = [
                s.name for s in map(configured_services.get, graph.get(server.name, ())) if s
            ]
            keys = build_service_keys(ctx.home, server, ProbeSelection(url), dependencies)
            ports = ", ".join(map(str, sorted({listener.port for listener in server.programs})))
            activity = f"listens on port {ports}" if ports else "is running"
            table = (format_table("service", keys) + hint).rstrip()
            advice = f"add to {ctx.home.config_file}:\n{table}"
            yield Diagnostic(
                Status.WARNING, f"{server.name} {activity}, but is not watched", advice
            )
        elif url and not service.has_probe:
            summary = f"{service.name} has no probe, so its errors and hangs may not be detected"
            advice = f"add to its [[service]]:\nprobe = {format_value(url)}"
            yield Diagnostic(Status.WARNING, summary, advice)
        elif hint and not service.has_probe:  # not a warning: its protocol may have no probe
            yield Diagnostic(Status.OK, f"{service.name} is watched, but has no probe", hint)


def _find_configured_service(ctx: Context, server: DiscoveredServer) -> ServiceConfig | None:
    for name in (*server.service.names, *server.service.parent_unit_names):
        for service in ctx.config.services:
            if service.is_system_service and services.is_same_service(service.name, name):
                return service
    return None


def _find_unwatched_listeners(
    ctx: Context, servers: list[DiscoveredServer]
) -> Iterator[Diagnostic]:
    """Report the listeners of programs outside any service, such as one started in a shell."""
    service_pids = {pid for server in servers for pid in server.service.pids}
    addresses = (*ctx.config.network.targets, *(s.probe or "" for s in ctx.config.services))
    known_ports = {ctx.config.web.port, *(get_port(urlsplit(address)) for address in addresses)}
    ephemeral_ports = network.get_ephemeral_ports()
    listener_pids = sorted(
        get_tcp_listener_pids().items(), key=lambda item: (item[0].port, item[0].address)
    )
    for listener, pids in listener_pids:
        port = listener.port
        if not pids or port in known_ports or port in ephemeral_ports or service_pids & set(pids):
            continue
        process = processes.get_summary(max(pids))
        if not process or process.name.casefold().startswith(_SYSTEM_PROGRAMS):
            continue
        # The section `containers` reports the container behind a proxy.
        if not is_port_proxy(process.name) and not find_service_by_pid(ctx, process.pid):
            known_ports.add(port)
            summary = f"{process} listens on port {port}, but is not watched"
            target = format_value([build_url("tcp", listener)])
            advice = f"configure it as a [[service]], or add under [network]:\ntargets = {target}"
            yield Diagnostic(Status.WARNING, summary, advice)
