"""The `alert_path` drill: each receiver must accept the largest messages that autoops sends it.

It injects no fault, so it needs no lease and no daemon loop. Its messages bypass the outbox.
"""

from autoops import guard
from autoops.base.action import Action, ActionResult, Rejection
from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.incidents import alert_delivery
from autoops.model import ActionEffect, ActionStatus, Status, Target, TargetKind, generate_id
from autoops.state import receiver_proofs
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.state.receiver_proofs import ReceiverProof
from autoops.tools.alerts.outbox import AlertReceiver, list_receivers
from autoops.tools.faults.registry import ALERT_PATH
from autoops.units import format_count


class SendTestAlerts(Action, frozen=True):
    name = "send-test-alerts"
    effect = ActionEffect.ADDITIVE

    def get_description(self) -> str:
        return "send the largest alerts to the receivers, as a test"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.create(TargetKind.DRILL, ALERT_PATH),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if not ctx.config.notify.receivers:
            return Rejection.unneeded("no receiver is configured; add one to notify.urls")
        if not (receivers := _select_receivers(ctx)):
            return Rejection.unneeded(
                "every receiver has drills = false or a min_severity, so only an operator may test"
                f" it: `autoops drill {ALERT_PATH}`"
            )
        proofs = filter(None, (receiver_proofs.get_proof(ctx, r.key) for r in receivers))
        cooldown, now = ctx.config.drills.cooldown, ctx.now().wall
        if not ctx.caller.interactive and any(0 <= now - proof.at < cooldown for proof in proofs):
            return Rejection.unneeded(f"the receivers were tested less than {cooldown} ago")
        return None

    def get_budget(self, ctx: Context) -> None:  # noqa: ARG002
        return None

    def preview(self, ctx: Context) -> ActionResult:
        descriptions = []
        for receiver in _select_receivers(ctx):
            receipt = alert_delivery.send_size_test(ctx, receiver, dry_run=True)
            descriptions.append(
                f"{receiver.label} would fail: {receipt.error}"
                if receipt.error
                else f"would send 2 messages of {receipt.max_bytes:,} bytes to {receiver.label}"
            )
        return ActionResult(f"dry run: {'; '.join(descriptions)}")

    def apply(self, ctx: Context) -> ActionResult:
        receivers = _select_receivers(ctx)
        for receiver in receivers:
            receiver_proofs.record_proof(ctx, receiver.key, _test_receiver(ctx, receiver))
        return ActionResult(f"tested {format_count(len(receivers), 'receiver')}")


def run_drill(ctx: Context) -> DrillResult:
    """Run the drill and record its result. With a read-only `ctx`, only describe it."""
    entry = guard.execute_action(ctx, SendTestAlerts(), "to test the delivery of alerts")
    if entry.result is ActionStatus.DONE:
        result = _score_receivers(ctx)
    else:
        is_failed = entry.result is ActionStatus.FAILED
        outcome = DrillOutcome.ABORTED if is_failed else DrillOutcome.SKIPPED
        result = _build_result(ctx, outcome, entry.detail)
    if not ctx.read_only:
        ctx.store.records.add(result)
        ctx.log(
            f"drill ({ALERT_PATH}): {result.outcome}; {result.reason or result.note}",
            Status.WARNING if result.is_failure else Status.OK,
        )
    return result


def _select_receivers(ctx: Context) -> list[AlertReceiver]:
    """Return every receiver for an operator, and otherwise those that get each drill summary."""
    return [
        receiver
        for receiver in list_receivers(ctx.config)
        if ctx.caller.interactive
        or (receiver.settings.drills and receiver.settings.min_severity.includes_status(Status.OK))
    ]


def _test_receiver(ctx: Context, receiver: AlertReceiver) -> ReceiverProof:
    receipt = alert_delivery.send_size_test(ctx, receiver)
    failure, error = "", receipt.error.rstrip(".")
    if receipt.refused_message:
        failure = (
            f"accepts a short message, but refused {receipt.max_bytes:,} bytes of"
            f" {receipt.refused_message} ({error}). Raise its size limit, or use the Apprise URL"
            " of the service behind it, which declares that service's limit"
        )
    elif error:
        failure = (
            f"did not confirm the test message ({error}). Check its URL, credentials and"
            " recipients under [notify], and that its server is reachable"
        )
    return ReceiverProof(ctx.now().wall, receipt.max_bytes, failure)


def _score_receivers(ctx: Context) -> DrillResult:
    """Score the latest proofs. A run that omits a receiver does not clear its earlier failure."""
    tested_receivers, failures, notes = _select_receivers(ctx), [], []
    for receiver in list_receivers(ctx.config):
        proof = receiver_proofs.get_proof(ctx, receiver.key)
        if proof and proof.failure:
            failures.append(f"{receiver.label} {proof.failure}")
        if receiver not in tested_receivers:
            notes.append(f"{receiver.label} was omitted, because only an operator may test it")
        elif proof and not proof.failure:
            notes.append(f"{receiver.label} accepted {proof.max_bytes:,} bytes")
    outcome = DrillOutcome.MISSED if failures else DrillOutcome.PASSED
    return _build_result(ctx, outcome, "; ".join(failures), "; ".join(notes))


def _build_result(ctx: Context, outcome: DrillOutcome, reason: str, note: str = "") -> DrillResult:
    return DrillResult(
        ctx.now().wall,
        ALERT_PATH,
        DrillScope.HOST,
        outcome,
        reason=reason,
        response=() if outcome is DrillOutcome.SKIPPED else (SendTestAlerts.name,),
        id=generate_id(),
        note=note,
    )
