"""Reports an engine that does not answer, and failing containers that no service lists."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

from autoops.context import Context
from autoops.errors import HostError, is_internal
from autoops.host import services
from autoops.host.containers.client import EngineUnavailableError
from autoops.host.containers.connection import EngineDormantError
from autoops.model import CheckReport, Finding, Instant, Status
from autoops.tools.services.containers import states
from autoops.tools.services.containers.container import Container
from autoops.tools.services.containers.inventory import ContainerInventory
from autoops.tools.services.containers.unlisted import FINDING_KIND, UnlistedContainerEvaluator
from autoops.tools.services.evaluation import CHECK_NAME, ENGINE_KEY, PENDING, ServiceEvaluation
from autoops.units import MINUTE, format_count
lazy from autoops.host import packages
lazy from autoops.tools.services.containers.watcher import EngineWatcher

ENGINE_SUBJECT = "container engine"
ENGINE_GRACE_S = 10.0
"""How long the daemon allows for a restart of the engine."""
_MAX_MAINTENANCE_S = 5 * MINUTE
_FIRST_RESULT_TIMEOUT_S = 10.0
_STABLE_DURATION_S = 5.0
_ENGINE_UNITS = ("docker", "docker.service", "podman", "podman.service")


class ContainerMonitor:
    def __init__(self, ctx: Context) -> None:
        self.inventory = ContainerInventory(ctx)
        self.error: Exception | None = HostError("the container engine has not answered yet")
        """Why the inventory is not current."""
        self.is_suspect = False
        """Whether an evaluation may change without an event."""
        self._ctx = ctx
        self._failed_at: Instant | None = None
        self._watcher: EngineWatcher | None = None
        self._on_change: Callable[[str], None] = lambda _: None
        self._has_result = threading.Event()
        self._unlisted = UnlistedContainerEvaluator(ctx, self.inventory)
        self._active_boot_id = ctx.store.key_value.get(ENGINE_KEY, str)
        self._dependency_source: dict[str, Container] = {}
        self._dependencies: list[tuple[str, str]] = []
        self._subjects = {
            incident.finding.subject
            for incident in ctx.store.incidents.list_unresolved(CHECK_NAME)
            if incident.finding.kind == FINDING_KIND or incident.finding.subject == ENGINE_SUBJECT
        }
        """The subjects that have, or may have, an incident."""

    def update(self, on_change: Callable[[str], None] | None) -> None:
        """Read the engine's state. With `on_change`, follow its events from now on instead.

        Another thread then calls `on_change` with the name of a changed service, or with "".
        """
        if self._is_disabled():
            return
        if not on_change:
            try:
                self.inventory.connect()
                self.inventory.reload()
            except HostError as error:
                self._record_result(error)
            else:
                self._record_result(None)
        elif not self._watcher:
            self._on_change = on_change
            self._watcher = EngineWatcher(self.inventory, self._record_result)
            self._has_result.wait(_FIRST_RESULT_TIMEOUT_S)
        if (failure := self.error) and is_internal(failure):
            raise failure

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    def take_new_dependencies(self) -> list[tuple[str, str]] | None:
        """Return the `(dependent, dependency)` services from Compose labels; None if as before."""
        if (containers := self.inventory.containers) is self._dependency_source:
            return None
        self._dependency_source, previous = containers, self._dependencies
        self._dependencies = sorted(
            {
                (container.owner, dependency.owner)
                for container in containers.values()
                if container.owner
                for dependency in states.list_dependencies(container, containers.values())
                if dependency.owner and dependency.owner != container.owner
            }
        )
        return None if self._dependencies == previous else self._dependencies

    def add_evaluations(
        self, evaluations: dict[str, ServiceEvaluation], report: CheckReport
    ) -> dict[str, ServiceEvaluation]:
        """Return `evaluations` and those of the engine or the containers that are not healthy."""
        if self._is_disabled():
            self._save_activity(is_active=False)
            return evaluations
        if not (error := self.error):
            containers = self.inventory.containers.values()
            self._save_activity(
                is_active=any(c.details.state.pid or c.status == "restarting" for c in containers)
            )
            added = self._unlisted.evaluate_containers(report)
            self._subjects = set(added)
        elif self._is_engine_expected(error):
            # The engine's finding replaces that of its unit, unless the unit is configured.
            evaluations = {k: v for k, v in evaluations.items() if k not in _ENGINE_UNITS}
            added = dict.fromkeys(self._subjects, PENDING)
            added[ENGINE_SUBJECT] = self._evaluate_engine(error, report)
        else:
            added = {}
        self.is_suspect = bool(added)
        return evaluations | added

    def get_summary_suffix(self) -> str:
        error = self.error
        if self._is_disabled() or isinstance(error, EngineUnavailableError):
            return ""
        if error:
            return f"; containers are not checked: {error}"
        count = sum(c.status == "running" for c in self.inventory.containers.values())
        return f"; {format_count(count, 'container')} running" if count else ""

    def _is_disabled(self) -> bool:
        is_all_ignored = "*" in self._ctx.config.containers.ignore
        return is_all_ignored and not self.inventory.has_listed_containers

    def _record_result(self, error: Exception | None) -> None:
        has_changed = not self._has_result.is_set() or str(error) != str(self.error)
        self._failed_at = (self._failed_at or self._ctx.now()) if error else None
        self.error = error
        self.inventory.on_change = lambda container: self._on_change(container.owner or "")
        if has_changed:
            for service in self._ctx.config.services:
                if service.is_containerized:
                    self._on_change(service.name)
            self._on_change("")
        self._has_result.set()

    def _save_activity(self, *, is_active: bool) -> None:
        boot_id = self._ctx.now().boot_id if is_active else None
        if boot_id != self._active_boot_id:
            self._active_boot_id, key_value = boot_id, self._ctx.store.key_value
            if boot_id:
                key_value.put(ENGINE_KEY, boot_id)
            else:
                key_value.delete(ENGINE_KEY)

    def _is_engine_expected(self, error: Exception) -> bool:
        """Without configuration, expect only an engine that failed while it ran containers."""
        if self.inventory.has_listed_containers or self._ctx.config.containers.socket:
            return True
        if isinstance(error, EngineDormantError):
            self._save_activity(is_active=False)
        return self._active_boot_id == self._ctx.now().boot_id or not self._has_result.is_set()

    def _evaluate_engine(self, error: Exception, report: CheckReport) -> ServiceEvaluation:
        if not isinstance(error, EngineUnavailableError):
            return ServiceEvaluation(Finding.create_unknown(CHECK_NAME, ENGINE_SUBJECT, str(error)))
        unit_subjects = (*report.pending, *(f.subject for f in report.findings if f.is_outage))
        if any(subject in _ENGINE_UNITS for subject in unit_subjects):
            return PENDING
        if ENGINE_SUBJECT not in self._subjects and self._may_be_restarting():
            return PENDING
        self._subjects.add(ENGINE_SUBJECT)
        names = [service.name for service in self._ctx.config.services if service.is_containerized]
        summary, advice = str(error), "Start the engine, or correct socket in [containers]."
        if names:
            summary += f", so {format_count(len(names), 'service')} cannot be checked"
        else:
            advice += ' To stop watching containers, set ignore = ["*"] there.'
        finding = Finding(
            CHECK_NAME,
            ENGINE_SUBJECT,
            "engine_down",
            Status.CRITICAL if names else Status.WARNING,
            summary,
            {"services": names},
            advice,
            stable_duration_s=_STABLE_DURATION_S,
        )
        return ServiceEvaluation(finding)

    def _may_be_restarting(self) -> bool:
        """Return whether a restart, an upgrade, a boot or a shutdown may explain the failure."""
        now = self._ctx.now()
        downtime_s = now.seconds_since(self._failed_at or now)
        if self._ctx.read_only or downtime_s >= _MAX_MAINTENANCE_S:
            return False
        if self._watcher and (downtime_s < ENGINE_GRACE_S or packages.is_package_manager_running()):
            return True
        with suppress(HostError), closing(services.ServiceManager()) as manager:
            return services.is_shutting_down() or manager.is_booting()
        return False
