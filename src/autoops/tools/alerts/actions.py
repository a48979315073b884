"""The action that alerts the operator."""

from autoops.base.action import Action, ActionResult, Exemption
from autoops.context import Context
from autoops.model import ActionEffect, Alert, Target, TargetKind
from autoops.tools.alerts import outbox
from autoops.units import format_count


class Escalate(Action, frozen=True):
    name = "escalate"
    effect = ActionEffect.ADDITIVE
    exemptions = Exemption.DEGRADED_STORE

    subject: str
    alert: Alert

    def get_description(self) -> str:
        return f"escalate {self.subject}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.create(TargetKind.ALERT, self.alert.id),)

    def check_preconditions(self, ctx: Context) -> None:  # noqa: ARG002
        return None

    def get_budget(self, ctx: Context) -> None:  # noqa: ARG002
        return None

    def apply(self, ctx: Context) -> ActionResult:
        receiver_count = outbox.enqueue_alert(ctx, self.alert)
        outbox.notify_locally(ctx, self.alert)
        if receiver_count:
            return ActionResult(
                f"alert {self.alert.id} queued for {format_count(receiver_count, 'receiver')}"
            )
        reason = "is configured to receive it" if ctx.config.notify.receivers else "is configured"
        return ActionResult(
            f"alert {self.alert.id} went to the system log only: no receiver {reason}"
        )
