"""The stored state of one backup job on this installation.

Retention considers only `JobState.versions`. It therefore never selects a version of another
machine, job or restic client, and deletes nothing after the state was lost.
"""

import platform

import msgspec

from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.context import Context
from autoops.model import FrozenStruct, Instant, generate_id
from autoops.redact import redact
from autoops.tools.backups.checksums import FileChecksum
from autoops.tools.backups.profiles import MIN_LOSS_BYTES, SourceBaseline, SourceTotals
from autoops.tools.backups.records import BackupOutcome, BackupRun, VersionState
from autoops.units import MINUTE, Timestamp

_CLOCK_SKEW_TOLERANCE_S = 5 * MINUTE


class RetainedVersion(msgspec.Struct):
    """A version that this installation wrote."""

    id: str
    created_at: Timestamp = msgspec.field(name="at")
    complete: bool
    fingerprint: str = ""
    checksums: tuple[FileChecksum, ...] = msgspec.field(default=(), name="seals")
    """The checksums of the version's files, the archive first. A restic snapshot has none."""
    last_verified_run: int = msgspec.field(default=0, name="read_in_run")
    corruption: str = msgspec.field(default="", name="damage")
    suspicion: str = msgspec.field(default="", name="doubt")
    """Why the version is suspect, as stored with it in the destination."""
    accepted: bool = False
    """The operator has accepted the version despite `suspicion`."""
    verified: bool = True
    restore_test_failure: str = msgspec.field(default="", name="trial_failure")
    totals: SourceTotals | None = msgspec.field(default=None, name="total")
    log_bytes: int = 0
    """The part of `totals` that is in log files, whose size falls at each rotation."""
    last_decline_at: Timestamp | None = None
    """When a version of the job, up to this one, was last smaller than the one before it."""

    @property
    def reason(self) -> str:
        """Why the version is corrupt or suspect; empty if it is neither."""
        return (
            self.corruption
            or self.restore_test_failure
            or ("" if self.accepted else self.suspicion)
        )

    @property
    def state(self) -> VersionState:
        if self.reason:
            return VersionState.CORRUPT if self.corruption else VersionState.SUSPECT
        if not self.complete:
            return VersionState.PARTIAL
        return VersionState.COMPLETE if self.verified else VersionState.UNVERIFIED

    def record_decline(self, previous: RetainedVersion) -> None:
        """Set `last_decline_at` now, because `previous` may be pruned later."""
        self.last_decline_at = previous.last_decline_at
        if previous.totals and self.totals:
            lost_bytes = previous.totals.size_bytes - previous.log_bytes
            lost_bytes -= self.totals.size_bytes - self.log_bytes
            if self.totals.file_count < previous.totals.file_count or lost_bytes >= MIN_LOSS_BYTES:
                self.last_decline_at = self.created_at

    def is_future(self, now: Timestamp) -> bool:
        return self.created_at > now + _CLOCK_SKEW_TOLERANCE_S


class RestoreTestResult(FrozenStruct, frozen=True):
    tested_at: Instant = msgspec.field(name="when")
    failure: str = ""
    limitation: str = ""
    """Which dumps were checked only by their hashes, and why."""
    sources: tuple[str, ...] = ()
    """The sources of the version that passed. Release 0.1.0 did not record them."""


class JobState(msgspec.Struct):
    destination: str = msgspec.field(name="place")
    host: str
    origin: str
    """A random id that marks this installation's versions, since hosts may share a name."""
    registered_at: Instant = msgspec.field(name="began")
    is_initialized: bool = msgspec.field(default=False, name="established")
    """The marker file has been written, or the restic repository has been opened."""
    run_count: int = msgspec.field(default=0, name="runs")
    last_run: BackupRun | None = None
    saved_at: Instant | None = msgspec.field(default=None, name="saved")
    """When a run last ended with a verified backup."""
    versions: list[RetainedVersion] = msgspec.field(default=[], name="kept")
    current_id: str = ""
    accepted_totals: dict[str, SourceTotals] = msgspec.field(default={}, name="usual")
    """The accepted size of each source, as release 0.1.0 recorded it. The next run clears it."""
    latest_totals: dict[str, SourceTotals] = msgspec.field(default={}, name="latest")
    corruption: str = msgspec.field(default="", name="rot")
    """Corruption that the last run found and replaced, and that has not been reported yet."""
    restore_test: RestoreTestResult | None = msgspec.field(default=None, name="trial")
    baseline: SourceBaseline | None = None
    """The baseline of the current version. None if it must be read from the destination."""
    profiles: SourceBaseline | None = None
    """The sources at the last run, which become the baseline if the operator accepts them."""
    suspicion_kind: str = msgspec.field(default="backup_shrank", name="doubt_kind")
    inferred_suspicions: dict[str, str] = msgspec.field(default={}, name="inferred_doubts")
    """By id, the inferred suspicion, or "", of each version from release 0.1.0, which stored none.
    """
    shared_filesystem_accepted: bool = False
    last_run_ended_at: Instant | None = None
    destination_needs_hooks: bool = False
    """The destination is available only between `before_command` and `after_command`."""
    after_command_failure: str = ""

    @property
    def current_version(self) -> RetainedVersion | None:
        return next((version for version in self.versions if version.id == self.current_id), None)

    @property
    def suspicion(self) -> str:
        """Why the current version's sources are suspect, unless the operator has accepted them."""
        if self.current_version and self.current_version.suspicion:
            return "" if self.current_version.accepted else self.current_version.suspicion
        return "; ".join(
            f"{source} shrank from {self.accepted_totals[source]} to {current_totals}"
            for source, current_totals in self.latest_totals.items()
            if source in self.accepted_totals
            and self.accepted_totals[source].has_shrunk_to(current_totals)
        )

    def is_mounted_by_hooks(self, job: BackupConfig) -> bool:
        """Return whether the destination may be absent between runs. The first run finds out."""
        is_unknown = bool(job.before_command) and not self.is_initialized
        return is_unknown or (bool(job.hooks) and self.destination_needs_hooks)

    def accept_current_version(self) -> None:
        """Accept the sources. The next run stores that in the destination, with a new version."""
        if self.current_version:
            self.current_version.accepted = True
        self.baseline, self.accepted_totals = self.profiles, {}


def format_destination(job: BackupConfig) -> str:
    return redact(job.restic) if job.restic else str(job.destination)


def load(ctx: Context, job: BackupConfig) -> JobState:
    """Return the stored state, or a new one if the job, its destination or the host name is new."""
    state, host = ctx.store.key_value.get(_get_store_key(job), JobState), platform.node()
    if state and state.destination == format_destination(job):
        if state.host == host or job.name == BUILTIN_JOB_NAME:
            return state
        return JobState(
            state.destination,
            host,
            generate_id(),
            state.registered_at,
            state.is_initialized,
            destination_needs_hooks=state.destination_needs_hooks,
        )
    return JobState(format_destination(job), host, generate_id(), ctx.now())


def save(ctx: Context, job: BackupConfig, state: JobState) -> None:
    ctx.store.run_in_transaction(
        lambda: ctx.store.key_value.put(_get_store_key(job), state), durable=True
    )


def register_job(ctx: Context, job: BackupConfig) -> JobState:
    """Return the state like `load`, and store a new one, so that the job can become overdue."""

    def load_and_store() -> JobState:
        state = load(ctx, job)
        ctx.store.key_value.put(_get_store_key(job), state)
        return state

    state = load(ctx, job)
    return (
        state
        if state == ctx.store.key_value.get(_get_store_key(job), JobState)
        else ctx.store.run_in_transaction(load_and_store)
    )


def record_run(ctx: Context, job: BackupConfig, state: JobState, run: BackupRun) -> None:
    state.last_run, state.last_run_ended_at = run, ctx.now()
    if run.version and not run.unchanged and (version := state.current_version):
        earlier_versions = [
            v for v in state.versions if v is not version and v.state is VersionState.COMPLETE
        ]
        if earlier_versions:
            version.record_decline(max(earlier_versions, key=lambda v: v.created_at))
    if run.outcome not in (BackupOutcome.FAILED, BackupOutcome.UNVERIFIED):
        state.saved_at = ctx.now()

    def save_state_and_run() -> None:
        save(ctx, job, state)
        ctx.store.records.add(run)

    ctx.store.run_in_transaction(save_state_and_run, durable=True)


def _get_store_key(job: BackupConfig) -> str:
    return f"backups:{job.name}"
