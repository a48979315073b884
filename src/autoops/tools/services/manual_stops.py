"""Services that an operator stopped through autoops. They are neither restarted nor alerted."""

import msgspec

from autoops.context import Context
from autoops.host.services import ServiceState
from autoops.model import FrozenStruct

_KEY_PREFIX = "services:held:"


class ManualStop(FrozenStruct, frozen=True):
    run_id: str = msgspec.field(name="run")
    """The run that was stopped. Any later start ends the manual stop."""
    stopped_by: str = msgspec.field(name="by")


def record_manual_stop(ctx: Context, name: str, state: ServiceState) -> None:
    manual_stop = ManualStop(state.run_id, ctx.caller.name)
    ctx.store.run_in_transaction(
        lambda: ctx.store.key_value.put(_KEY_PREFIX + name, manual_stop), durable=True
    )


def clear_manual_stop(ctx: Context, name: str) -> None:
    if ctx.store.key_value.get(_KEY_PREFIX + name, ManualStop):
        ctx.store.key_value.delete(_KEY_PREFIX + name)


def is_manually_stopped(ctx: Context, name: str, state: ServiceState) -> bool:
    manual_stop = ctx.store.key_value.get(_KEY_PREFIX + name, ManualStop)
    return manual_stop is not None and state.run_id in ("", manual_stop.run_id)
