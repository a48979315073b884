"""The top-level table of `autoops.toml`."""

from collections import Counter
lazy from graphlib import CycleError, TopologicalSorter

from autoops.config.alerts import NotifyConfig
from autoops.config.backups import BackupConfig
from autoops.config.base import ConfigChoice, ConfigTable
from autoops.config.claude import ClaudeConfig
from autoops.config.cleanup import CleanupConfig
from autoops.config.containers import ContainersConfig
from autoops.config.drills import DrillsConfig
from autoops.config.files import WatchConfig
from autoops.config.health import DiskConfig, ThresholdsConfig
from autoops.config.infra import FirewallConfig, UpdatesConfig
from autoops.config.logs import LogConfig
from autoops.config.network import NetworkConfig, PortConfig
from autoops.config.plugins import PluginConfig
from autoops.config.schedule import CycleTiming, MaintenanceWindow, ScheduleConfig, ScheduleProfile
from autoops.config.scheduled_jobs import JobConfig
from autoops.config.services import ServiceConfig, validate_unique_containers
from autoops.config.units import UnitsConfig
from autoops.config.web import MetricsConfig, WebConfig
from autoops.model import Cycle
from autoops.units import HOUR, Duration


class OperatingMode(ConfigChoice):
    REPAIR = "repair"
    WATCH = "watch"
    """Record what would have been repaired or deleted, and alert instead."""


class CheckName(ConfigChoice):
    HEALTH = "health"
    SERVICES = "services"
    LOGS = "logs"
    NETWORK = "network"
    FILES = "files"
    JOBS = "jobs"
    UPDATES = "updates"
    FIREWALL = "firewall"


class ChecksConfig(ConfigTable, frozen=True):
    interval: Duration = Duration(1)
    disabled: tuple[CheckName, ...] = ()

    def __post_init__(self) -> None:
        if not 0.01 <= self.interval <= HOUR:
            raise ValueError('interval must be between "10ms" and "1h"')


class Config(
    ConfigTable,
    frozen=True,
    rename={
        "disks": "disk",
        "services": "service",
        "logs": "log",
        "ports": "port",
        "watches": "watch",
        "cleanups": "cleanup",
        "backups": "backup",
        "plugins": "check",
        "jobs": "job",
    },
):
    profile: ScheduleProfile = ScheduleProfile.PRODUCTION
    mode: OperatingMode = OperatingMode.REPAIR
    approve_within: Duration = Duration(4 * HOUR)
    """A plan expires if it is not approved within this time."""
    checks: ChecksConfig = ChecksConfig()
    thresholds: ThresholdsConfig = ThresholdsConfig()
    network: NetworkConfig = NetworkConfig()
    disks: tuple[DiskConfig, ...] = ()
    services: tuple[ServiceConfig, ...] = ()
    units: UnitsConfig = UnitsConfig()
    containers: ContainersConfig = ContainersConfig()
    logs: tuple[LogConfig, ...] = ()
    ports: tuple[PortConfig, ...] = ()
    watches: tuple[WatchConfig, ...] = ()
    plugins: tuple[PluginConfig, ...] = ()
    jobs: tuple[JobConfig, ...] = ()
    cleanups: tuple[CleanupConfig, ...] = ()
    backups: tuple[BackupConfig, ...] = ()
    updates: UpdatesConfig = UpdatesConfig()
    firewall: FirewallConfig = FirewallConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    maintenance: tuple[MaintenanceWindow, ...] = ()
    notify: NotifyConfig = NotifyConfig()
    drills: DrillsConfig = DrillsConfig()
    claude: ClaudeConfig = ClaudeConfig()
    web: WebConfig = WebConfig()
    metrics: MetricsConfig = MetricsConfig()

    def __post_init__(self) -> None:
        for table, entries in (
            ("service", self.services),
            ("backup", self.backups),
            ("check", self.plugins),
            ("job", self.jobs),
        ):
            for name, count in Counter(entry.name.casefold() for entry in entries).items():
                if count > 1:
                    raise ValueError(f'[[{table}]] "{name}" is defined twice; keep one')
        _validate_dependencies(self.services)
        validate_unique_containers(self.services)

    def find_service(self, name: str) -> ServiceConfig | None:
        return next((service for service in self.services if service.name == name), None)

    def get_timing(self, cycle: Cycle) -> CycleTiming:
        return self.schedule.get_timing(cycle, self.profile)


def _validate_dependencies(services: tuple[ServiceConfig, ...]) -> None:
    dependency_graph = {
        service.name: service.depends_on for service in services if service.depends_on
    }
    if not dependency_graph:
        return
    configured_names = {service.name for service in services}
    for name, dependencies in dependency_graph.items():
        if missing := sorted(set(dependencies) - configured_names):
            raise ValueError(f'"{name}" depends on "{missing[0]}"; add a [[service]] for it')
    try:
        TopologicalSorter(dependency_graph).prepare()
    except CycleError as error:
        raise ValueError(f"depends_on has a cycle: {' → '.join(error.args[1])}") from None
