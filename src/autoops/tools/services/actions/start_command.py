"""Starts a `command` service for the first time in this boot, or with new settings."""

from autoops.base.action import Action, ActionResult, AttemptBudget, Exemption, Rejection
from autoops.context import Context
from autoops.host.services import ServicePhase
from autoops.model import ActionEffect, Target
from autoops.tools.services import preconditions, start_result
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.lookup import require_service


class StartCommand(Action, frozen=True):
    name = "start-command"
    effect = ActionEffect.ADDITIVE
    exemptions = Exemption.DEGRADED_STORE

    service: str

    def get_description(self) -> str:
        return f"start {self.service}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_service(self.service),)

    def get_budget(self, ctx: Context) -> AttemptBudget | None:  # noqa: ARG002
        """Return None: even a failed start is recorded, so the next attempt is a restart."""
        return None

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        backend = CommandBackend(ctx, require_service(ctx, self.service))
        state = backend.get_state()
        if state.phase is ServicePhase.RUNNING or (state.run_id and not backend.is_outdated()):
            return Rejection.unneeded(f"{self.service} has been started")
        return preconditions.check_start_preconditions(backend, state)

    def apply(self, ctx: Context) -> ActionResult:
        backend = CommandBackend(ctx, require_service(ctx, self.service))
        if not backend.load_run() and (predecessor := backend.find_predecessor()):
            backend.adopt_process(predecessor)
            return ActionResult(
                f"{predecessor.service.name} was renamed; {self.service} took over its process"
            )
        backend.start(0)
        return start_result.build_result(backend, "started")
