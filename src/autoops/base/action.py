"""The base class of all changes to the host. Only the guard applies an action."""

from enum import Flag, auto
from typing import ClassVar, Self

from autoops.codec import to_builtins
from autoops.context import Context
from autoops.model import ActionEffect, ActionStatus, Evidence, FrozenStruct, Target
from autoops.units import HOUR


class AttemptBudget(FrozenStruct, frozen=True):
    """How often a non-interactive caller may attempt one action on one target."""

    max_attempts: int = 5
    """The limit both for one incident and within `window_s`."""
    window_s: float = HOUR
    backoff_s: float = 1.0
    """The delay before an incident's second attempt. It doubles with each further attempt."""


class Rejection(FrozenStruct, frozen=True):
    """The reason why an action is not applied now."""

    status: ActionStatus
    reason: str
    retry_in_s: float = 0.0

    @classmethod
    def refused(cls, reason: str) -> Self:
        """Reject an action that is forbidden or cannot help, so that the next plan is tried."""
        return cls(ActionStatus.REFUSED, reason)

    @classmethod
    def deferred(cls, reason: str, retry_in_s: float = 1.0) -> Self:
        """Reject an action that may be allowed after `retry_in_s`."""
        return cls(ActionStatus.DEFERRED, reason, retry_in_s)

    @classmethod
    def unneeded(cls, reason: str) -> Self:
        """Reject an action because the host is already in the state that it would produce."""
        return cls(ActionStatus.UNNEEDED, reason, 1.0)


class Exemption(Flag):
    """A rule of the guard that does not apply to an action, for any caller."""

    NONE = 0
    PAUSE = auto()
    """The action is applied during a pause or a maintenance window."""
    WATCH_MODE = auto()
    """The action is applied in watch-only mode."""
    DEGRADED_STORE = auto()
    """The action is applied while the audit log is only in volatile storage."""
    LOCKED_TARGET = auto()
    """The guard waits for a locked target, instead of deferring the action."""


class Action(FrozenStruct, frozen=True):
    """One change to the host. Its fields are its arguments, so that it can be stored."""

    name: ClassVar[str]
    effect: ClassVar[ActionEffect]

    @property
    def exemptions(self) -> Exemption:
        """The rules of the guard that this action skips. A subclass may assign a constant."""
        return Exemption.NONE

    def get_description(self) -> str:
        """Return a short imperative phrase, such as `restart nginx`."""
        raise NotImplementedError

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        """Return everything that the action may change.

        The guard locks these targets, and compares them with the targets that a drill may change.
        """
        raise NotImplementedError

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        """Return a Rejection if a target is unconfigured or protected, or no change is needed.

        The guard calls this while it holds the target locks. Read the live state of the host, not a
        cached report.
        """
        raise NotImplementedError

    def describe_missing_proof(self, ctx: Context) -> str:  # noqa: ARG002
        """Return why the policy `"proven"` requires approval for this action now, or ""."""
        return ""

    def get_budget(self, ctx: Context) -> AttemptBudget | None:  # noqa: ARG002
        return AttemptBudget()

    def preview(self, ctx: Context) -> ActionResult:  # noqa: ARG002
        """Return what `apply` would do, without changing the host."""
        return ActionResult(f"would {self.get_description()}")

    def apply(self, ctx: Context) -> ActionResult:
        """Make the change. Raise `AutoopsError` or `OSError` on failure."""
        raise NotImplementedError


class ActionResult(FrozenStruct, frozen=True):
    detail: str
    """What happened, with the figures: `deleted 12 files and freed 1.2 GB`."""
    data: Evidence = {}
    """The caller receives all of it. The audit log stores only the first items of each list."""
    undo: Action | None = None
    """The action that reverses this one. Its class must be in a `CheckSpec.undo_actions`."""
    failed: bool = False
    """The action failed. Use this instead of an exception to report `data` or `undo` too."""


def serialize_action(action: Action) -> Evidence:
    """Return the form in which the audit log stores an undo action."""
    return {"action": action.name, "arguments": to_builtins(action)}
