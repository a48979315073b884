"""Stops a `command` service that is no longer configured."""

from contextlib import suppress

from autoops import config as configuration
from autoops.base.action import Action, ActionResult, AttemptBudget, Exemption, Rejection
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import ConfigError
from autoops.model import ActionEffect, Target
from autoops.tools.services.backends.command import CommandBackend
from autoops.units import Duration

_STOP_TIMEOUT = Duration(3)


class RemoveCommandService(Action, frozen=True):
    name = "retire-command"
    effect = ActionEffect.DISRUPTIVE
    exemptions = ~Exemption.NONE  # it reverts a start by autoops, which no rule may prevent

    service: str

    def get_description(self) -> str:
        return f"remove {self.service}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_service(self.service),)

    def get_budget(self, ctx: Context) -> AttemptBudget | None:  # noqa: ARG002
        return None

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        config = ctx.config
        if config.find_service(self.service):  # `ctx.config` may be older than the file
            with suppress(ConfigError):
                config, _ = configuration.load(ctx.home)
        return (
            Rejection.refused(f"{self.service} is still configured")
            if config.find_service(self.service)
            else None
        )

    def apply(self, ctx: Context) -> ActionResult:
        backend = CommandBackend(ctx, ServiceConfig(self.service, stop_timeout=_STOP_TIMEOUT))
        backend.stop()
        backend.delete_run_and_output()
        return ActionResult(f"stopped {self.service} and deleted its state")


class StopUnconfiguredCommand(Action, frozen=True):
    """Stops the process on an operator's request, and retains its output file."""

    name = "stop-unlisted-command"
    effect = ActionEffect.DISRUPTIVE

    service: str

    def get_description(self) -> str:
        return f"stop {self.service}, which is no longer configured"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_service(self.service),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        return (
            None
            if ctx.caller.interactive
            else Rejection.refused(f"only an operator may stop {self.service}")
        )

    def apply(self, ctx: Context) -> ActionResult:
        backend = CommandBackend(ctx, ServiceConfig(self.service))
        backend.stop()
        backend.delete_run()
        return ActionResult(f"stopped {self.service}")
