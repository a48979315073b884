"""The latest bug in an action or a background task. The `self` check reports it."""

from autoops.context import Context
from autoops.errors import format_error, get_origin, is_internal
from autoops.model import FrozenStruct, Instant
from autoops.units import HOUR

REPORT_DURATION_S = HOUR
"""How long an error remains a finding after it last occurred."""
_KEY = "internal-error"


class InternalError(FrozenStruct, frozen=True):
    at: Instant
    operation: str
    message: str
    origin: str


def record_if_internal(ctx: Context, operation: str, error: BaseException) -> None:
    """Store `error` if it is a bug. The caller reports host and configuration errors."""
    if is_internal(error):
        ctx.store.key_value.put(
            _KEY, InternalError(ctx.now(), operation, format_error(error), get_origin(error))
        )


def get_recent_error(ctx: Context) -> InternalError | None:
    error = ctx.store.key_value.get(_KEY, InternalError)
    return error if error and ctx.now().seconds_since(error.at) < REPORT_DURATION_S else None
