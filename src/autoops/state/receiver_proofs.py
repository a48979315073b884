"""The latest result of the `alert_path` drill for each receiver. It is never pruned."""

from autoops.context import Context
from autoops.model import FrozenStruct
from autoops.units import Timestamp

_KEY_PREFIX = "drill:receiver:"


class ReceiverProof(FrozenStruct, frozen=True):
    at: Timestamp
    max_bytes: int
    """The size of the largest message that autoops sends to the receiver. 0 if it is unknown."""
    failure: str = ""
    """Why the receiver failed, and what to change. Empty if it passed."""


def record_proof(ctx: Context, receiver_key: str, proof: ReceiverProof) -> None:
    ctx.store.key_value.put(_KEY_PREFIX + receiver_key, proof)


def get_proof(ctx: Context, receiver_key: str) -> ReceiverProof | None:
    """Return None if the receiver was never tested. A changed URL has another `receiver_key`."""
    return ctx.store.key_value.get(_KEY_PREFIX + receiver_key, ReceiverProof)
