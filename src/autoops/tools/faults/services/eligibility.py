"""Decides whether a configured service may be drilled now."""

from autoops.config.base import RepairPolicy
from autoops.config.root import Config, OperatingMode
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.host import failsafe_timer, packages, services
from autoops.host.service_impact import ServiceImpact, read_service_impact
from autoops.host.services import ServicePhase, ServiceState
from autoops.host.types.services import HealthStatus
from autoops.tools.backups.worker import is_job_running
from autoops.tools.faults.services.availability import find_unavailable
from autoops.tools.services import config_versions
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.backends.system import SystemBackend
from autoops.tools.services.lookup import find_service
lazy from autoops.tools.faults.services.containers import DrilledContainers

_ENGINE_UNITS = {"docker.service", "containerd.service"}


def read_impact(backend: ServiceBackend, state: ServiceState) -> ServiceImpact:
    """Return what the service's manager does when it fails. A `command` has no manager."""
    if backend.service.is_containerized:
        return DrilledContainers(backend.ctx, backend.service).read_impact()
    if _ENGINE_UNITS.intersection(state.names):
        return ServiceImpact(hazard="it runs every container; drill those instead")
    return read_service_impact(state) if isinstance(backend, SystemBackend) else ServiceImpact()


def list_target_pids(backend: ServiceBackend, state: ServiceState) -> tuple[list[int], list[int]]:
    """Return the main pids and all pids of the part of the service that a fault applies to."""
    if backend.service.is_containerized:
        pids = DrilledContainers(backend.ctx, backend.service).list_target_pids()
        return pids[:1], pids
    return backend.list_main_pids(state), backend.list_pids(state)


def list_dependents(config: Config, names: list[str]) -> list[str]:
    """Return `names` and every service that needs one of them through `depends_on`."""
    names = list(names)
    for name in names:
        names += [s.name for s in config.services if name in s.depends_on and s.name not in names]
    return names


def find_running_backup(ctx: Context) -> str | None:
    """Return a running backup job. Any job may read from a service, as through a hook."""
    return next((job.name for job in ctx.config.backups if is_job_running(ctx, job)), None)


def get_policy_rejection(ctx: Context, service: ServiceConfig) -> str:
    """Return why the configuration or the machine allows no drill of `service`, or ""."""
    if not service.drill:
        return "it does not have drill = true"
    if ctx.config.mode is OperatingMode.WATCH:
        return 'mode = "watch" does not allow autoops to restart it'
    if service.repair in (RepairPolicy.ASK, RepairPolicy.NEVER):
        return f'repair = "{service.repair}" does not allow autoops to restart it automatically'
    if reason := failsafe_timer.get_unavailable_reason():
        return f"no timer can be armed to undo the fault, because {reason}"
    if job := find_running_backup(ctx):
        return f"the backup {job} is running"
    if packages.is_package_manager_running():
        return "a package operation is running"
    return ""


def get_state_rejection(backend: ServiceBackend, state: ServiceState) -> str:
    """Return why the service's present state allows no drill, or ""."""
    if state.phase is not ServicePhase.RUNNING:
        return f"it {state.cause or f'is {state.phase}'}"
    if reason := state.names and services.get_protection_reason(state.names):
        return f"it is protected, since {reason}"
    if state.is_job:
        return "it is a job, which autoops never runs again"
    if state.loop_restart_count or state.health is not HealthStatus.PASSING:
        return "its container is not healthy yet"
    if not backend.list_main_pids(state):
        return "it has no process of its own on this machine"
    if backend.is_booting() or services.is_shutting_down():
        return "the machine is starting or shutting down"
    if config_versions.has_changed_since_start(backend.ctx, backend.service, state):
        return "its configuration changed since it started, and a restart would load that"
    return ""


def get_dependent_rejection(ctx: Context, name: str) -> str:
    """Return why the dependent service `name` must not lose its dependency, or ""."""
    if not (service := find_service(ctx, name)):
        return f"{name} depends on it; add {name} as a [[service]] with drill = true"
    if not service.drill:
        return f"{name} depends on it, and does not have drill = true"
    with open_backend(ctx, service) as backend:
        state = backend.get_state()
    if reason := state.names and services.get_protection_reason(state.names):
        return f"{name} depends on it, and is protected, since {reason}"
    if state.is_job_running:
        return f"the job {name} depends on it, and is running"
    if config_versions.has_changed_since_start(ctx, service, state) and not state.is_job:
        return f"{name} depends on it, and a restart of {name} would load a changed configuration"
    return find_unavailable(ctx, [service])
