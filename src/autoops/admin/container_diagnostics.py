"""The section of `doctor` for the container engine and the configured containers."""

import difflib
from collections.abc import Iterator, Sequence

from autoops.admin.diagnostic_result import Diagnostic
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.containers import may_have_engine
from autoops.host.containers.client import ContainerEngine, EngineResponseError
from autoops.host.containers.connection import open_engine
from autoops.host.containers.model import ContainerSummary
from autoops.host.containers.selection import ContainerSelector
from autoops.model import Status
from autoops.skills.discovery.containers import discover_workloads
from autoops.skills.discovery.tables import format_table
from autoops.units import format_count

_SOCKET_ADVICE = "start Docker or `podman.socket`, or set `socket` under [containers]"


def check_containers(ctx: Context) -> Iterator[Diagnostic]:
    services = [service for service in ctx.config.services if service.is_containerized]
    is_required = bool(services or ctx.config.containers.socket)
    try:
        if is_required or may_have_engine(ctx.config.containers):
            yield from _check_engine(ctx, open_engine(ctx.config.containers), services)
    except HostError as error:
        summary, _, advice = str(error).partition("; ")
        severity = Status.CRITICAL if is_required else Status.WARNING
        yield Diagnostic(severity, summary, advice or _SOCKET_ADVICE)


def _check_engine(
    ctx: Context, engine: ContainerEngine, services: Sequence[ServiceConfig]
) -> Iterator[Diagnostic]:
    containers, selector = engine.list_containers(), ContainerSelector(ctx.config)
    yield Diagnostic(
        Status.OK,
        f"{'Podman' if engine.is_podman else 'Docker'} answers at {engine.address},"
        f" and has {format_count(len(containers), 'container')}",
    )
    for service in services:
        if members := [c for c in containers if selector.find_owner(c) == service.name]:
            running_count = sum(member.state == "running" for member in members)
            count_text = f"{running_count} of {format_count(len(members), 'container')}"
            yield Diagnostic(
                Status.OK if running_count else Status.WARNING,
                f"{service.name} has {count_text} running",
            )
            yield from _check_logs(engine, members)
        else:
            yield _describe_missing(service, containers)
    yield from _find_unwatched_workloads(ctx, engine, selector)


def _describe_missing(service: ServiceConfig, containers: Sequence[ContainerSummary]) -> Diagnostic:
    names_by_key = {
        "container": {container.name for container in containers},
        "compose_project": {container.project for container in containers if container.project},
    }
    name = service.container or service.compose_project or ""
    keys_by_name = {other: key for key, names in names_by_key.items() for other in names}
    advice = "create it, or correct the name"
    if similar_names := difflib.get_close_matches(name, keys_by_name, n=1):
        advice = f'did you mean {keys_by_name[similar_names[0]]} = "{similar_names[0]}"?'
    noun = "container" if service.container else "Compose project"
    return Diagnostic(Status.CRITICAL, f'{service.name}: no {noun} "{name}" exists', advice)


def _check_logs(
    engine: ContainerEngine, containers: Sequence[ContainerSummary]
) -> Iterator[Diagnostic]:
    for container in (container for container in containers if container.state == "running"):
        try:
            list(engine.read_log(container.id, tail_count=1))
        except EngineResponseError as error:
            summary = f"the log errors of {container.name} cannot be counted: {error}"
            yield Diagnostic(Status.WARNING, summary, "use a log driver such as `local`")


def _find_unwatched_workloads(
    ctx: Context, engine: ContainerEngine, selector: ContainerSelector
) -> Iterator[Diagnostic]:
    used_names = [service.name for service in ctx.config.services]
    for workload in discover_workloads(engine):
        is_covered = any(
            selector.find_owner(container) or selector.is_ignored(container)
            for container in workload.containers
        )
        if workload.is_persistent and not is_covered:
            table = format_table("service", workload.build_service_keys(used_names)).rstrip()
            noun = "container" if workload.key == "container" else "Compose project"
            yield Diagnostic(
                Status.WARNING,
                f"the {noun} {workload.name} is running, but is not a configured service",
                f"add to {ctx.home.config_file}:\n{table}",
            )
