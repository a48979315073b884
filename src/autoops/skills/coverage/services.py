"""Decides whether a service, container or listener is watched, probed, repaired and drilled."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from autoops.config.addresses import DEFAULT_PORTS
from autoops.config.base import RepairPolicy
from autoops.config.root import OperatingMode
from autoops.config.services import RestartTrigger, ServiceConfig
from autoops.context import Context
from autoops.host import paths
from autoops.host.discovery import RunningService, ServerConfig
from autoops.host.network import ListeningSocket
from autoops.host.services import ServicePhase
from autoops.reporting.overview import MonitorStatus
from autoops.skills.coverage import data_stores
from autoops.skills.coverage.cells import (
    NOT_APPLICABLE,
    build_gap,
    build_proven_cell,
    combine_cells,
    evaluate_check,
    suggest_command,
    suggest_keys,
    suggest_table,
)
from autoops.skills.coverage.inventory import Component
from autoops.skills.discovery import probe_selection
from autoops.skills.discovery.servers import DiscoveredServer
from autoops.skills.discovery.tables import build_probe_keys, build_service_keys, format_value
from autoops.state import proofs
from autoops.state.coverage import Aspect, Cell, CellState, Fix, FixKind
from autoops.tools.faults.services.eligibility import list_dependents

_YES = Cell(CellState.YES)
_PROGRAMS = {"postgresql": "postgres", "mysql": "mysqld", data_stores.REDIS: "redis-server"}
_TCP_PROBE_DETAIL = "a tcp:// probe still passes while the server hangs"


def evaluate_service(
    ctx: Context, component: Component, monitor: MonitorStatus
) -> dict[Aspect, Cell]:
    service = component.service or ServiceConfig(component.name)
    needs_probe = not (component.is_supervisor or component.protection_reason)
    probe = (
        _select_probe(ctx, component) if needs_probe and not _has_protocol_probe(service) else ""
    )
    watched = combine_cells(
        _evaluate_watching(ctx, component, probe), evaluate_check(ctx, "services")
    )
    cells = {Aspect.WATCHED: watched}
    if component.is_job:
        return cells
    if service.has_probe or needs_probe:
        probed = _evaluate_probe(component, probe)
        cells[Aspect.PROBED] = combine_cells(watched, probed)
    if reason := component.protection_reason:
        protected = Cell(CellState.NOT_APPLICABLE, f"it is protected, since {reason}")
        return cells | {Aspect.REPAIR_ALLOWED: protected, Aspect.DRILLED: protected}
    policy = _evaluate_policy(ctx, service, monitor)
    is_hang_detectable = service.has_probe or component.has_healthchecks
    restart_faults = [proofs.KILL_SERVICE, *[proofs.HANG_SERVICE] * is_hang_detectable]
    has_rollback = bool(service.config) and service.rollback is not RepairPolicy.NEVER
    drilled = _evaluate_proofs(ctx, service, restart_faults + [proofs.BREAK_CONFIG] * has_rollback)
    restart_proofs = (
        _evaluate_proofs(ctx, service, restart_faults)
        if service.repair is RepairPolicy.PROVEN
        else NOT_APPLICABLE
    )
    if drilled.state is CellState.GAP:
        detail = drilled.detail if component.service else watched.detail
        drilled = build_gap(detail, *watched.fixes, *policy.fixes, *drilled.fixes, at=drilled.at)
    return cells | {
        Aspect.REPAIR_ALLOWED: combine_cells(watched, policy, restart_proofs),
        Aspect.DRILLED: drilled,
    }


def evaluate_listener(ctx: Context, component: Component) -> dict[Aspect, Cell]:
    """Evaluate a process that belongs to no service, which only a probe of its port can watch."""
    listeners = [item for item in component.listeners if item.protocol == "tcp"]
    if not listeners:
        return {Aspect.WATCHED: Cell(CellState.UNKNOWN, "autoops cannot probe a UDP port")}
    urls = dict.fromkeys(ctx.config.network.targets, "network")
    urls |= {service.probe: "services" for service in ctx.config.services if service.probe}
    matches = [url for url in urls if any(_is_probe_of(url, item) for item in listeners)]
    url = next((url for url in matches if not url.startswith("tcp:")), next(iter(matches), ""))
    check = evaluate_check(ctx, urls.get(url, "network"))
    watched = probed = combine_cells(_YES, check)
    if not url and not any(component.listeners.values()):
        watched = probed = Cell(CellState.UNKNOWN, "its process is not visible to this user")
    elif not url or url.startswith("tcp:"):
        probe = _select_probe(ctx, component)
        target = probe or probe_selection.build_url("tcp", listeners[0])
        instruction = "Add to the list in [network], creating both if necessary"
        fix = Fix(
            FixKind.EXTEND_LISTS, instruction, f"targets = {format_value([target])}", "network"
        )
        if not url:
            watched = combine_cells(build_gap("no service or probe has this port", fix), check)
        manual_fix = Fix(FixKind.MANUAL, "Run it as a [[service]] with a probe_command")
        gap = build_gap(_TCP_PROBE_DETAIL if url else watched.detail, fix if probe else manual_fix)
        probed = combine_cells(gap, check)
    unmanaged = Cell(CellState.NOT_APPLICABLE, "it is no service, so autoops cannot restart it")
    return {Aspect.WATCHED: watched, Aspect.PROBED: probed, Aspect.REPAIR_ALLOWED: unmanaged}


def _evaluate_watching(ctx: Context, component: Component, probe: str) -> Cell:
    if component.error:
        return Cell(CellState.UNKNOWN, component.error)
    if component.state and component.state.phase is ServicePhase.MISSING:
        fix = Fix(FixKind.MANUAL, "Correct the name of its [[service]], or remove that table")
        return build_gap("the service manager has no service of this name", fix)
    if component.service:
        return _YES
    keys = (
        build_service_keys(ctx.home, component.servers[0], probe_selection.ProbeSelection(probe))
        if component.servers
        else component.new_keys | build_probe_keys(probe)
    )
    return build_gap("no [[service]] lists it", suggest_table("service", keys))


def _has_protocol_probe(service: ServiceConfig) -> bool:
    return service.has_probe and urlsplit(service.probe or "").scheme != "tcp"


def _evaluate_probe(component: Component, probe: str) -> Cell:
    """`probe` is the suggested URL, which the new table of an unconfigured component contains."""
    service = component.service
    if _has_protocol_probe(service) if service else probe:
        return _YES
    if component.has_healthchecks:
        return Cell(CellState.YES, "it has a healthcheck")
    has_tcp_probe = service and service.has_probe
    if probe:
        fix = suggest_keys(build_probe_keys(probe), "service", component.name)
    else:
        instruction = (
            f"In the [[service]] named {format_value(component.name)}, set probe to its address, or"
            " probe_command to a program that exits with 0 while it works"
        )
        fix = Fix(FixKind.MANUAL, instruction)
    return build_gap(_TCP_PROBE_DETAIL if has_tcp_probe else "it has no probe", fix)


def _select_probe(ctx: Context, component: Component) -> str:
    """Return a probe URL, or "". Only an operator's command sends requests to test it."""
    programs = {
        listener: _get_server_program(component, listener, pid)
        for listener, pid in component.listeners.items()
        if listener.protocol == "tcp" and pid != 1  # a connection would activate its service
    }
    pids = tuple(filter(None, component.listeners.values()))
    config = next((server.config for server in component.servers), ServerConfig())
    server = DiscoveredServer(
        RunningService(component.name, (), pids), programs, frozenset(), config, is_supervisor=False
    )
    if ctx.caller.interactive:
        return probe_selection.select_probe(server, ()).url or probe_selection.suggest_probe(server)
    return probe_selection.suggest_probe(server)


def _get_server_program(component: Component, listener: ListeningSocket, pid: int | None) -> str:
    for container in component.containers:
        if any(mapping.public_port == listener.port for mapping in container.ports or ()):
            return _PROGRAMS.get(data_stores.find_engine(container.image), "")
    return data_stores.get_program_name(pid)


def _is_probe_of(url: str, listener: ListeningSocket) -> bool:
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or DEFAULT_PORTS.get(parts.scheme)
    return port == listener.port and (host == listener.address or data_stores.is_local_host(host))


def _evaluate_policy(ctx: Context, service: ServiceConfig, monitor: MonitorStatus) -> Cell:
    cells = []
    if ctx.config.mode is OperatingMode.WATCH:
        cells.append(build_gap('mode is "watch"', suggest_keys({"mode": "repair"})))
    elif monitor.watch_only:
        fix = Fix(FixKind.MANUAL, "Restart the daemon without --watch-only")
        cells.append(build_gap("the daemon runs in watch-only mode", fix))
    if service.repair in (RepairPolicy.ASK, RepairPolicy.NEVER):
        fix = suggest_keys({"repair": "auto"}, "service", service.name)
        cells.append(build_gap(f'repair is "{service.repair}"', fix))
    if RestartTrigger.CRASHED not in service.restart_on:
        triggers = [RestartTrigger.CRASHED, *service.restart_on]
        fix = suggest_keys({"restart_on": triggers}, "service", service.name)
        cells.append(build_gap('restart_on does not list "crashed"', fix))
    if service.is_system_service and not paths.is_admin():
        cells.append(Cell(CellState.UNKNOWN, "a restart needs administrator rights"))
    return combine_cells(*cells)


def _evaluate_proofs(ctx: Context, service: ServiceConfig, faults: Sequence[str]) -> Cell:
    cells = []
    for fault in faults:
        proof = proofs.get_proof(ctx, service.name, fault)
        at = proof.result.at if proof else None
        gap = proofs.describe_proof_gap(ctx, service, fault)
        if proof and proof.result.is_failure:
            cells.append(build_gap(f"{gap}: {proof.result.reason}", at=at))
        elif at and not gap:
            cells.append(build_proven_cell(f"{fault} passed", at))
        else:
            cells.append(build_gap(gap if proof else f"{fault} was never drilled", at=at))
    result = combine_cells(*cells)
    if result.state is CellState.YES:
        return result
    drillable_names = {other.name for other in ctx.config.services if other.drill}
    fixes = [
        suggest_keys({"drill": True}, "service", name, ", if it may have real downtime")
        for name in list_dependents(ctx.config, [service.name])
        if name not in drillable_names
    ]
    is_configured = ctx.config.find_service(service.name) is not None
    unproven_faults = [f for f, c in zip(faults, cells, strict=True) if c.state is CellState.GAP]
    arguments = ["drill", *(unproven_faults if is_configured else ()), f"--service={service.name}"]
    return build_gap(result.detail, *fixes, suggest_command(ctx, *arguments), at=result.at)
