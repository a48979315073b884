"""Delivers the outbox. A delivery is recorded after it is sent, so it happens at least once."""

import os
from collections import Counter

from msgspec.structs import replace

from autoops.codec import decode, encode
from autoops.context import Context
from autoops.errors import HostError
from autoops.model import Alert, Instant, Status
from autoops.tools.alerts.outbox import (
    AlertReceiver,
    DeliveryFailure,
    enqueue_alert,
    list_receivers,
    load_failures,
    save_failure,
)
from autoops.units import format_count
lazy from autoops.config.secrets import collect_secrets
lazy from autoops.host import commands
lazy from autoops.host.network_variables import is_network_variable
lazy from autoops.incidents import alert_messages
lazy from autoops.incidents.delivery_process import DeliveryReceipt, DeliveryRequest
lazy from autoops.incidents.size_test_process import SizeTestReceipt, SizeTestRequest
lazy from autoops.redact import redact

_PROCESS_TIMEOUT_S = 60
_MAX_MESSAGES_PER_CALL = 20
_MAX_REJECTIONS = 3
"""After this many incidents are rejected in every form, the others wait for the next retry."""
_FAILURES_PER_SHRINK_ATTEMPT = 4
"""A server error is most often an outage, so only every fourth attempt tries smaller messages."""


def list_due_receivers(ctx: Context, *, respect_backoff: bool = True) -> list[AlertReceiver]:
    """Return the receivers with pending alerts. `respect_backoff` omits those not due to retry."""
    if not (backlog := ctx.store.outbox.count_pending()):
        return []
    receivers_by_key = {receiver.key: receiver for receiver in list_receivers(ctx.config)}
    # Most likely a mistyped URL was corrected, so its alerts go to the current receivers.
    for removed_key in backlog.keys() - receivers_by_key.keys():
        for alert in ctx.store.outbox.list_pending(removed_key):
            enqueue_alert(ctx, alert)
        ctx.store.outbox.discard_pending(removed_key)
        save_failure(ctx.store, removed_key, None)
    failures, now, backlog = load_failures(ctx.store), ctx.now(), ctx.store.outbox.count_pending()
    return [
        receiver
        for key, receiver in receivers_by_key.items()
        if key in backlog
        and (
            not respect_backoff
            or key not in failures
            or failures[key].is_retry_due(now, backlog[key])
        )
    ]


def deliver_backlog(ctx: Context, receiver: AlertReceiver) -> str:
    """Send the pending alerts, most severe first, until one fails. Return the error, or ""."""
    with ctx.locks.acquire(f"deliver:{receiver.key}", timeout_s=_PROCESS_TIMEOUT_S) as is_acquired:
        if not is_acquired:
            return "another autoops process is still sending to it"
        receipt, rejection_count = DeliveryReceipt(), 0
        for _ in range(_MAX_MESSAGES_PER_CALL):
            failure = load_failures(ctx.store).get(receiver.key)
            pending_alerts = ctx.store.outbox.list_pending(receiver.key)
            if not (alerts := _select_sendable_alerts(pending_alerts, failure, ctx.now())):
                break
            request = DeliveryRequest(
                receiver.settings.url,
                alerts,
                receipt.max_bytes,
                rejected_ids=failure.rejected_ids if failure else (),
                shrink_on_failure=bool(
                    failure and not (failure.failure_count + 1) % _FAILURES_PER_SHRINK_ATTEMPT
                ),
                use_preflight=bool(failure and failure.unconfirmed_counts),
            )
            receipt = _send_request(ctx, request)
            _record_receipt(ctx, receiver, receipt, pending_alerts)
            rejection_count += bool(receipt.rejected_ids)
            can_skip = 0 < len(receipt.rejected_ids) < len(alerts)
            if not receipt.delivered_ids and not (can_skip and rejection_count < _MAX_REJECTIONS):
                break
        return receipt.error


def flush_outbox(ctx: Context) -> None:
    """Try once to deliver every backlog. Call this before a command exits."""
    if not ctx.read_only:
        for receiver in list_due_receivers(ctx, respect_backoff=False):
            deliver_backlog(ctx, receiver)


def send_test_alert(ctx: Context) -> dict[str, str]:
    """Return the error, or "", by receiver label. A failed test alert is not queued."""
    alert = alert_messages.build_notice(ctx, Status.OK, "This is a test alert from autoops.")
    errors = {}
    for receiver in list_receivers(ctx.config):
        errors[receiver.label] = _send_request(
            ctx, DeliveryRequest(receiver.settings.url, [alert])
        ).error
        if not errors[receiver.label]:
            ctx.store.outbox.add(alert, [receiver.key], delivered=True)
            save_failure(ctx.store, receiver.key, None)
            errors[receiver.label] = deliver_backlog(ctx, receiver)
    return errors


def send_size_test(
    ctx: Context, receiver: AlertReceiver, *, dry_run: bool = False
) -> SizeTestReceipt:
    """Send `receiver` the largest messages that it can get. Nothing is queued or retried."""
    request = SizeTestRequest(receiver.settings.url, dry_run)
    return _run_sender(ctx, request, SizeTestReceipt)


def send_heartbeat(ctx: Context) -> None:
    """Fetch the heartbeat URL, if one is configured, to report that autoops is running."""
    if (url := ctx.config.notify.heartbeat) and not ctx.read_only:
        try:
            _run_module("autoops.host.heartbeat", url)
        except HostError as error:
            reason = redact(str(error), collect_secrets(ctx.config))
            ctx.log(f"the heartbeat URL did not answer: {reason}", Status.WARNING)


def _select_sendable_alerts(
    pending_alerts: list[Alert], failure: DeliveryFailure | None, now: Instant
) -> list[Alert]:
    """Omit each incident whose newest alert is unconfirmed, until that alert is due again."""
    if not failure:
        return pending_alerts
    newest_ids = {alert.incident_id: alert.id for alert in pending_alerts}
    return [
        alert
        for alert in pending_alerts
        if failure.is_repeat_due(newest_ids[alert.incident_id], now)
    ]


def _send_request(ctx: Context, request: DeliveryRequest) -> DeliveryReceipt:
    return _run_sender(ctx, request, DeliveryReceipt)


def _run_sender[R: (DeliveryReceipt, SizeTestReceipt)](
    ctx: Context, request: DeliveryRequest | SizeTestRequest, receipt_type: type[R]
) -> R:
    """Run the module that defines `request`, and return its receipt with the error redacted."""
    try:
        receipt = decode(_run_module(request.__module__, encode(request)), receipt_type)
    except HostError as error:
        receipt = receipt_type(error=str(error))
    if not receipt.error:
        return receipt
    return replace(receipt, error=redact(receipt.error, collect_secrets(ctx.config)))


def _run_module(module: str, stdin: str) -> str:
    """Run `module` and return its output. URLs are secrets, so they are passed in `stdin`."""
    process_result = commands.run(
        commands.build_module_command(module),
        timeout_s=_PROCESS_TIMEOUT_S,
        stdin=stdin.encode(),
        env={name: value for name, value in os.environ.items() if is_network_variable(name)},
    )
    process_result.require_success()
    return process_result.stdout


def _record_receipt(
    ctx: Context, receiver: AlertReceiver, receipt: DeliveryReceipt, pending_alerts: list[Alert]
) -> None:
    now, previous_failure = ctx.now(), load_failures(ctx.store).get(receiver.key)
    failure = None
    if receipt.error:
        base_failure = previous_failure or DeliveryFailure(receiver.label, now, now, 0, "")
        remaining_ids = {alert.id for alert in pending_alerts}.difference(receipt.delivered_ids)
        unconfirmed_counts = Counter(base_failure.unconfirmed_counts) + Counter(
            receipt.unconfirmed_ids
        )
        older_ids = remaining_ids.difference(receipt.rejected_ids)
        rejected_ids = (
            *filter(older_ids.__contains__, base_failure.rejected_ids),
            *receipt.rejected_ids,
        )
        failure = DeliveryFailure(
            receiver.label,
            first_failed_at=base_failure.first_failed_at,
            last_attempt_at=now,
            failure_count=base_failure.failure_count + 1,
            error=receipt.error,
            is_partial=bool(receipt.delivered_ids),
            pending_count=len(remaining_ids),
            rejected_ids=rejected_ids,
            unconfirmed_counts={
                key: unconfirmed_counts[key] for key in remaining_ids if unconfirmed_counts[key]
            },
        )

    def save_delivery_state() -> None:
        ctx.store.outbox.mark_delivered(receiver.key, receipt.delivered_ids, now.wall)
        save_failure(ctx.store, receiver.key, failure)

    ctx.store.run_in_transaction(save_delivery_state, durable=bool(receipt.delivered_ids))
    if receipt.delivered_ids:
        ctx.log(
            f"delivered {format_count(len(receipt.delivered_ids), 'alert')} to {receiver.label}"
        )
    if failure and not previous_failure:
        ctx.log(failure.describe_failure(), Status.WARNING)
