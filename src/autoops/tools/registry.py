"""One entry for each check: its class, its playbook, and the undo actions of its feature."""

from collections.abc import Callable, Mapping

from autoops.base.action import Action
from autoops.base.check import Check
from autoops.base.playbook import NoAction, Plan, Playbook
from autoops.codec import from_builtins
from autoops.config import Config
from autoops.context import Context
from autoops.model import Cycle, Evidence, Finding, FrozenStruct, Status
lazy from autoops.tools.backups.acceptance import accept_backup
lazy from autoops.tools.backups.check import BackupsCheck
lazy from autoops.tools.backups.playbook import generate_plans as generate_backup_plans
lazy from autoops.tools.files.acceptance import accept_changes
lazy from autoops.tools.files.actions.restore_quarantined import RestoreQuarantined
lazy from autoops.tools.files.check import FilesCheck
lazy from autoops.tools.files.playbook import generate_plans as generate_file_plans
lazy from autoops.tools.firewall.check import FirewallCheck, accept_rules
lazy from autoops.tools.health.check import HealthCheck
lazy from autoops.tools.health.playbook import generate_plans as generate_disk_plans
lazy from autoops.tools.health.read_only import accept_read_only
lazy from autoops.tools.logs.check import LogsCheck
lazy from autoops.tools.network.check import NetworkCheck, accept_subject
lazy from autoops.tools.plugins.check import PluginsCheck
lazy from autoops.tools.plugins.playbook import generate_plans as generate_plugin_plans
lazy from autoops.tools.scheduled_jobs.check import JobsCheck, accept_job
lazy from autoops.tools.self_check.check import SelfCheck
lazy from autoops.tools.services.actions.manage_service import ManageService
lazy from autoops.tools.services.actions.restore_config import RestoreConfig
lazy from autoops.tools.services.check import ServicesCheck
lazy from autoops.tools.services.playbook import generate_plans as generate_service_plans
lazy from autoops.tools.updates.check import UpdatesCheck

type Loader[T] = Callable[[], T]
"""Defers a lazy import, so that a process loads only the features that it uses."""
type AcceptFunction = Callable[[Context, str], str | None]
"""Accepts the current state of a subject and describes it. Returns None for an unknown subject."""


class CheckSpec(FrozenStruct, frozen=True):
    load_check: Loader[type[Check]]
    load_playbook: Loader[Playbook] | None = None
    """Without a playbook, every finding of the check is escalated."""
    cycle: Cycle = Cycle.MONITORING
    is_configured: Callable[[Config], object] = bool
    """The check runs only if the result is true, and `checks.disabled` does not list it."""
    undo_actions: Mapping[str, Loader[type[Action]]] = {}
    """The actions that `autoops undo` reads from the audit log, by `Action.name`."""
    load_accept: Loader[AcceptFunction] | None = None
    accept_order: int = 0
    """`autoops accept` tries a lower number first. Any subject can be read as a relative path."""


CHECKS: dict[str, CheckSpec] = {
    "health": CheckSpec(
        lambda: HealthCheck,
        lambda: generate_disk_plans,
        load_accept=lambda: accept_read_only,
        accept_order=2,
    ),
    "services": CheckSpec(
        lambda: ServicesCheck,
        lambda: generate_service_plans,
        undo_actions={"put-config": lambda: RestoreConfig, "manage-service": lambda: ManageService},
    ),
    "logs": CheckSpec(lambda: LogsCheck),
    "network": CheckSpec(lambda: NetworkCheck, load_accept=lambda: accept_subject),
    "files": CheckSpec(
        lambda: FilesCheck,
        lambda: generate_file_plans,
        undo_actions={"put-files": lambda: RestoreQuarantined},
        load_accept=lambda: accept_changes,
        accept_order=1,
    ),
    "plugins": CheckSpec(
        lambda: PluginsCheck,
        lambda: generate_plugin_plans,
        is_configured=lambda config: config.plugins,
    ),
    "jobs": CheckSpec(
        lambda: JobsCheck,
        is_configured=lambda config: config.jobs,
        load_accept=lambda: accept_job,
        accept_order=-2,
    ),
    "backups": CheckSpec(
        lambda: BackupsCheck,
        lambda: generate_backup_plans,
        is_configured=lambda config: config.backups,
        load_accept=lambda: accept_backup,
    ),
    "self": CheckSpec(lambda: SelfCheck),
    "updates": CheckSpec(lambda: UpdatesCheck, cycle=Cycle.INFRA),
    "firewall": CheckSpec(
        lambda: FirewallCheck, cycle=Cycle.INFRA, load_accept=lambda: accept_rules, accept_order=-1
    ),
}

MONITORING_CHECKS = tuple(name for name, spec in CHECKS.items() if spec.cycle is Cycle.MONITORING)
"""The names of the checks that the daemon runs continuously."""


def get_check_class(name: str) -> type[Check]:
    return CHECKS[name].load_check()


def is_check_enabled(name: str, config: Config) -> bool:
    return bool(CHECKS[name].is_configured(config)) and name not in config.checks.disabled


def get_playbook(check: str) -> Playbook | None:
    spec = CHECKS.get(check)
    return spec.load_playbook() if spec and spec.load_playbook else None


def get_plans(ctx: Context, finding: Finding) -> list[Plan | NoAction]:
    """Return the plans for `finding`, best first. A finding of unknown severity has none."""
    playbook = get_playbook(finding.check)
    if not playbook or finding.severity is Status.UNKNOWN:
        return []
    return list(playbook(ctx, finding))


def deserialize_action(serialized: Evidence) -> Action:
    """Reverse `serialize_action`."""
    loaders = {name: load for spec in CHECKS.values() for name, load in spec.undo_actions.items()}
    return from_builtins(serialized["arguments"], loaders[serialized["action"]]())
