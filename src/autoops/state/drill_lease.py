"""The record of the running drill, stored from before the injection until after the revert."""

from pathlib import Path, PurePath

import msgspec

from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.host.process_identity import ProcessIdentity
from autoops.model import Evidence, Finding, FrozenStruct, Instant, Target

CANARY_PREFIX = "canary-"
"""The name prefix of every service, backup job and sandbox directory that a drill creates."""
MANAGER_RESTART = "service-manager-restart"
"""In place of an action's name: the service manager restarts the service, not autoops."""
_LEASE_KEY = "drill:lease"


class ExpectedEvidence(FrozenStruct, frozen=True):
    """A value that the incident's evidence must contain."""

    description: str = msgspec.field(name="what")
    """The label in messages, such as `the process`."""
    key: str
    value: str | int = ""
    """A number or a substring found under `key`. The empty string matches any text."""


class ExpectedResponse(FrozenStruct, frozen=True):
    """The finding and the actions that are required to pass a drill."""

    check: str
    subject: str
    kind: str
    actions: tuple[str, ...]
    """The required actions, in order. Other actions may occur between them."""
    evidence: tuple[ExpectedEvidence, ...] = msgspec.field(default=(), name="clues")

    @property
    def expects_recovery(self) -> bool:
        return self.actions[-1] != "escalate"


class ServiceDrill(FrozenStruct, frozen=True):
    """The part of a lease that only the drill of a configured service has."""

    name: str
    settings_digest: str
    dependents: tuple[str, ...] = ()
    downtime_estimate: str = ""
    """What the downtime consists of, as a noun phrase."""
    approved_actions: tuple[str, ...] = ()
    """The names of the repairs of this service that need no approval during the drill."""
    exact_actions: dict[str, str] = {}
    """By name, the only description with which the guard allows an action.

    A rollback's description names the edit, so the drill can never revert an operator's edit.
    """
    config_file: Path | None = None
    """The file to which the fault appends a line."""
    config_versions: tuple[str, ...] = ()
    """The ids of the configuration without and with that line."""
    engine_address: str | None = None
    """The container engine. The timer does not inherit the `DOCKER_HOST` that may have named it."""


class DrillLease(FrozenStruct, frozen=True):
    id: str
    fault: str
    scope: DrillScope
    acquired_at: Instant = msgspec.field(name="taken")
    duration_s: float = msgspec.field(name="length_s")
    owner: ProcessIdentity | None
    """The process that will revert the fault. With None, the lease lasts until it expires."""
    subjects: tuple[tuple[str, str], ...] = ()
    """The (check, subject) pairs whose findings are attributed to this drill."""
    targets: tuple[Target, ...] = ()
    """The only targets that a repair of those findings may change. A path includes its subtree."""
    undo: Evidence = {}
    """The encoded `UndoRecord`, with which any process can revert the fault."""
    halt_reason: str = msgspec.field(default="", name="halted")
    """Why the drill is ending. Once this is set, the guard refuses all repairs for the drill."""
    expected: ExpectedResponse | None = None
    """None for the control drill, in which any finding is a false alarm."""
    injected_at: Instant | None = msgspec.field(default=None, name="injected")
    response_timeout_s: float = msgspec.field(default=0.0, name="patience_s")
    """The time allowed for the response, measured from the injection."""
    already_critical: tuple[str, ...] = ()
    """The ids of the incidents that were critical before the drill, and so do not abort it."""
    is_recorded: bool = msgspec.field(default=False, name="recorded")
    """The result is in the history. The lease remains after that only if the drill left residue."""
    service_drill: ServiceDrill | None = None

    def is_abandoned(self, now: Instant) -> bool:
        if (
            now.boot_id != self.acquired_at.boot_id
            or now.seconds_since(self.acquired_at) > self.duration_s
        ):
            return True
        return self.owner is not None and not self.owner.is_alive()

    def covers_finding(self, finding: Finding) -> bool:
        return (finding.check, finding.subject) in self.subjects

    def is_canary_subject(self, subject: str) -> bool:
        """Return whether `subject` is this drill's service or backup job, or a sandbox path."""
        return f"{CANARY_PREFIX}{self.id}" in PurePath(subject).parts


def get_lease(ctx: Context) -> DrillLease | None:
    return ctx.store.key_value.get(_LEASE_KEY, DrillLease)


def save_lease(ctx: Context, lease: DrillLease) -> None:
    ctx.store.run_in_transaction(lambda: ctx.store.key_value.put(_LEASE_KEY, lease), durable=True)


def release_lease(ctx: Context) -> None:
    ctx.store.key_value.delete(_LEASE_KEY)
