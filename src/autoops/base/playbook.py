"""The types that a playbook returns."""

from collections.abc import Callable, Iterable

from autoops.base.action import Action
from autoops.context import Context
from autoops.model import Finding, FrozenStruct


class Plan(FrozenStruct, frozen=True):
    action: Action
    approval_reason: str = ""
    """Why the operator must approve, as a clause: `its configuration changed since it started`."""
    max_deferral_s: float | None = None
    """How long the action may be deferred before the incident escalates, if not the default."""
    stable_duration_s: float = 0.0
    """How long the subject must stay healthy after this repair, if longer than its finding says."""


class NoAction(FrozenStruct, frozen=True):
    """The reason why there is no further plan, as a clause. The alert quotes it."""

    reason: str


type Playbook = Callable[[Context, Finding], Iterable[Plan | NoAction]]
"""Yields the plans for a finding, best first. It runs before each attempt and changes nothing."""
