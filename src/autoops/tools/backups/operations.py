"""The backup, the restore test and the pruning of one job. The caller holds the job's lock."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from autoops.base.action import ActionResult
from autoops.codec import to_builtins
from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.context import Context
from autoops.errors import AutoopsError, HostError, format_error
from autoops.host.trees import FileType, open_root, walk
from autoops.tools.backups import history, job_state, placement
from autoops.tools.backups.assessment import SHRANK_KIND, SourceAssessment, assess_sources
from autoops.tools.backups.backends.base import BackupBackend, WriteResult
from autoops.tools.backups.backends.factory import create_backend
from autoops.tools.backups.checksums import CorruptBackupError
from autoops.tools.backups.config_copies import save_config_copy
from autoops.tools.backups.dumps.assessment import assess_dumps
from autoops.tools.backups.dumps.dumper import DatabaseDumper
from autoops.tools.backups.job_state import JobState, RestoreTestResult
from autoops.tools.backups.profiles import SourceBaseline, SourceTotals
from autoops.tools.backups.records import BackupOutcome, BackupRun, RestoreTestRun
from autoops.tools.backups.retention import select_excess_versions
from autoops.tools.backups.source_selection import build_sources
from autoops.tools.backups.sources import BackupSources, SourceScan
from autoops.tools.backups.work_directory import create_work_directory
from autoops.units import Size, format_count
lazy from autoops.tools.backups.dumps.restore_test import load_dumps, remove_abandoned_servers

MAX_RESTORE_TEST_BYTES = 256_000_000
"""The most that a restore test writes, and never over a tenth of the free space."""
_DUMP_TIMEOUT_FRACTION = 0.9


def preview_backup(ctx: Context, job: BackupConfig) -> ActionResult:
    state = job_state.load(ctx, job)
    create_backend(ctx, job).check_available(state)
    if job.name == BUILTIN_JOB_NAME and not ctx.home.state_dir.exists():
        return ActionResult(f"would save the configuration and state to {state.destination}")
    progress = partial(ctx.listener.on_progress, f"Scanning {job.name}")
    scan = _scan_sources(job, build_sources(ctx, job, None), progress)
    if _is_unchanged(job, state, scan, None):
        return ActionResult(f"nothing changed since {state.current_id}; would verify it")
    skipped_note = f", without {scan.read_errors}" if scan.read_errors.total_count else ""
    dumper = _connect_dumper(ctx, job)
    databases = [record.url for record in dumper.planned_records if record.database]
    dumper_note = [f"a dump of {', '.join(databases)}"] if databases else []
    contents = " and ".join([str(scan.totals)] * bool(job.sources) + dumper_note) or "nothing"
    return ActionResult(
        "; ".join(
            [f"would save {contents} to {state.destination}{skipped_note}", *dumper.failures]
        ),
        {
            "files": scan.totals.file_count,
            "skipped": scan.read_errors.messages + dumper.failures,
            "databases": databases,
        },
        failed=bool(dumper.failures),
    )


def create_backup(
    ctx: Context,
    job: BackupConfig,
    *,
    is_corruption_reported: bool = False,
    accept_sources: bool = False,
) -> ActionResult:
    """Back up `job`, and record the run. Write no version if the sources are unchanged.

    Corruption of earlier versions is stored in the job state for the check to report, unless
    `is_corruption_reported`. With `accept_sources`, the sources are not suspect, and become the
    baseline.
    """
    started_at, state = ctx.now(), job_state.register_job(ctx, job)
    backend = create_backend(ctx, job)
    backend.check_available(state)
    versions = history.reconcile_job_state(backend, state)
    baseline = (
        {} if job.name == BUILTIN_JOB_NAME else history.load_baseline(backend, state, versions)
    )
    state.is_initialized, state.run_count = True, state.run_count + 1
    state.shared_filesystem_accepted &= bool(placement.find_shared_sources(ctx, job))
    job_state.save(ctx, job, state)
    if job.databases:
        remove_abandoned_servers(ctx, job)
    with create_work_directory(ctx, job) as work_directory:
        copy_warnings = save_config_copy(ctx, job, work_directory)
        sources = build_sources(ctx, job, work_directory)
        corruptions, scan = _verify_and_scan(ctx, backend, state, sources)
        file_assessment = _assess_job(job, baseline, sources, scan, accept_sources=accept_sources)
        dumper, write_result = _connect_dumper(ctx, job), None
        get_assessment = partial(
            assess_dumps, file_assessment, dumper, baseline, accept_sources=accept_sources
        )
        if corruptions or not _is_unchanged(job, state, scan, file_assessment):
            write_result = backend.create_version(
                state, sources, scan, dumper, get_assessment, work_directory
            )
            write_result.version.log_bytes = sum(
                profile.log_bytes for profile in scan.profiles.values() if profile
            )
            state.versions.append(write_result.version)
            if write_result.version.corruption:
                job_state.save(ctx, job, state)  # so that retention counts it
                raise HostError(write_result.version.corruption)
            state.current_id = write_result.version.id
            write_result.version.accepted = accept_sources and not write_result.version.suspicion
    assessment = get_assessment()
    state.baseline, state.profiles = assessment.baseline, assessment.profiles
    state.suspicion_kind, state.accepted_totals = assessment.kind or SHRANK_KIND, {}
    state.latest_totals = {} if job.name == BUILTIN_JOB_NAME else scan.totals_by_source
    state.corruption = "" if is_corruption_reported else "; ".join(corruptions)
    run = _complete_run_record(
        BackupRun(started_at.wall, job.name, BackupOutcome.COMPLETE), state, scan, write_result
    )
    if dumper.failures:
        run = _mark_dump_failure(run, dumper.failures)
    warnings = [
        *dumper.warnings,
        *(f"found that {corruption}" for corruption in corruptions),
        *_list_warnings(ctx, state, scan),
        *copy_warnings,
    ]
    duration_s = round(ctx.now().seconds_since(started_at), 3)
    run = replace(run, detail="; ".join([run.detail, *warnings]), duration_s=duration_s)
    job_state.record_run(ctx, job, state, run)
    skipped = write_result.skipped_files.messages if write_result else []
    data = {**to_builtins(run), "skipped": skipped, "special_files": scan.special_files.messages}
    data["databases"] = [record.url for record in dumper.records if record.database]
    return ActionResult(run.detail, data, failed=run.outcome is not BackupOutcome.COMPLETE)


def prune_versions(ctx: Context, job: BackupConfig) -> ActionResult:
    state, backend = job_state.load(ctx, job), create_backend(ctx, job)
    backend.check_available(state)
    # A version that was deleted or corrupted since the last run must not count towards `keep`.
    history.reconcile_job_state(backend, state)
    state.corruption = "; ".join(
        filter(None, [state.corruption, *backend.find_corruption(state, reread=False)])
    )
    if excess_versions := select_excess_versions(state, job, ctx.now().wall):
        ctx.listener.on_progress(f"Pruning {job.name}")
        backend.delete_versions(excess_versions)
    state.versions = [version for version in state.versions if version not in excess_versions]
    job_state.save(ctx, job, state)
    return ActionResult(
        f"deleted {format_count(len(excess_versions), 'old version')}"
        f" and kept {len(state.versions)}",
        {"deleted": [version.id for version in excess_versions]},
    )


def verify_restore(ctx: Context, job: BackupConfig) -> ActionResult:
    started_at, state = ctx.now(), job_state.load(ctx, job)
    restore_test = RestoreTestRun(started_at.wall, job.name, state.current_id, passed=False)
    try:
        restore_test = _run_restore_test(ctx, job, restore_test)
        state.restore_test = RestoreTestResult(
            started_at, limitation=restore_test.limitation, sources=tuple(state.profiles or ())
        )
    except (AutoopsError, OSError) as error:
        restore_test = replace(
            restore_test, detail=f"restore test of {state.current_id} failed: {format_error(error)}"
        )
        if isinstance(error, CorruptBackupError) and state.current_version:
            state.current_version.corruption, state.restore_test = restore_test.detail, None
        else:
            state.restore_test = RestoreTestResult(started_at, restore_test.detail)
    if state.current_version:
        state.current_version.restore_test_failure = (
            state.restore_test.failure if state.restore_test else ""
        )
    restore_test = replace(restore_test, duration_s=round(ctx.now().seconds_since(started_at), 3))
    job_state.save(ctx, job, state)
    ctx.store.records.add(restore_test)
    return ActionResult(
        restore_test.detail, to_builtins(restore_test), failed=not restore_test.passed
    )


def _run_restore_test(
    ctx: Context, job: BackupConfig, restore_test: RestoreTestRun
) -> RestoreTestRun:
    backend, deadline = create_backend(ctx, job), time.monotonic() + _get_dump_timeout_s(ctx, job)
    version = next((v for v in backend.list_versions() if v.id == restore_test.version), None)
    if not version:
        raise HostError(f"the version is not in {job_state.format_destination(job)}")
    version = backend.load_metadata(version) if version.dump_set else version
    with create_work_directory(ctx, job) as work_directory:
        max_bytes = min(MAX_RESTORE_TEST_BYTES, shutil.disk_usage(work_directory).free // 10)
        expected_totals, verified = backend.verify_restore(version, work_directory, max_bytes)
        written_totals = _measure_directory(work_directory)
    if written_totals != expected_totals:
        raise HostError(f"restored {written_totals}, expected {expected_totals}")
    if not verified.size_bytes:
        raise HostError("no data was read")
    detail = f"read {verified} from {version.id} and checked their hashes; wrote {written_totals}"
    if version.dumps:
        result = load_dumps(ctx, job, version.dumps, backend.read_dumps(version), deadline)
        detail = "; ".join([detail, *result.loaded_dumps, *result.unloaded_dumps])
        restore_test = replace(restore_test, limitation="; ".join(result.unloaded_dumps))
    return replace(
        restore_test,
        passed=True,
        detail=detail,
        file_count=verified.file_count,
        restored_bytes=verified.size_bytes,
    )


def _measure_directory(path: Path) -> SourceTotals:
    with open_root(path) as root:
        entries = walk(root, on_error=lambda _: None)
        sizes = [entry.file_stat.size for entry in entries if entry.file_stat.kind is FileType.FILE]
    return SourceTotals(len(sizes), sum(sizes))


def _get_dump_timeout_s(ctx: Context, job: BackupConfig) -> float:
    """A worker is killed at `job.timeout`, so its dumps must end earlier to report the reason."""
    return job.timeout * (1.0 if ctx.caller.interactive else _DUMP_TIMEOUT_FRACTION)


def _connect_dumper(ctx: Context, job: BackupConfig) -> DatabaseDumper:
    dumper = DatabaseDumper(job, _get_dump_timeout_s(ctx, job), ctx.listener.on_progress)
    dumper.connect()
    return dumper


def _mark_dump_failure(run: BackupRun, failures: list[str]) -> BackupRun:
    saved_totals = SourceTotals(run.file_count, run.source_bytes)
    details = [*failures, f"saved the other {saved_totals} as the partial version {run.version}"]
    detail = "; ".join(filter(None, (*details, run.suspicion)))
    return replace(run, outcome=BackupOutcome.FAILED, detail=detail)


def _assess_job(
    job: BackupConfig,
    baseline: SourceBaseline,
    sources: BackupSources,
    scan: SourceScan,
    *,
    accept_sources: bool,
) -> SourceAssessment:
    if job.name == BUILTIN_JOB_NAME:  # autoops shrinks its own state by design
        return SourceAssessment("", "", {}, {})
    assessment = assess_sources(baseline, scan.profiles, sources)
    return (
        SourceAssessment("", "", assessment.profiles, assessment.profiles)
        if accept_sources
        else assessment
    )


def _complete_run_record(
    run: BackupRun, state: JobState, scan: SourceScan, write_result: WriteResult | None
) -> BackupRun:
    saved_totals = write_result.saved_totals if write_result else scan.totals
    outcome = BackupOutcome.COMPLETE
    if write_result:
        stored_size = Size(write_result.added_bytes)
        details = [f"saved {saved_totals} as {write_result.version.id}, {stored_size} stored"]
    else:
        details = [f"nothing changed; {state.current_id} is still intact"]
    if write_result and write_result.lock_error:
        outcome = BackupOutcome.UNVERIFIED
        details.append(f"saved, not yet verified: {write_result.lock_error}")
    if state.suspicion:
        outcome = BackupOutcome.SUSPECT
        details = details if write_result else [f"nothing changed since {state.current_id}"]
        details += [state.suspicion, f'if that is intended, run "autoops accept {run.job}"']
    if write_result and write_result.skipped_files.total_count:
        outcome = outcome if write_result.lock_error else BackupOutcome.PARTIAL
        details.insert(1, f"not saved: {write_result.skipped_files}")
    return replace(
        run,
        outcome=outcome,
        detail=("" if outcome is BackupOutcome.COMPLETE else f"{outcome}: ") + "; ".join(details),
        version=state.current_id,
        unchanged=not write_result,
        file_count=saved_totals.file_count,
        source_bytes=saved_totals.size_bytes,
        stored_bytes=write_result.added_bytes if write_result else 0,
        suspicion=state.suspicion,
    )


def _verify_and_scan(
    ctx: Context, backend: BackupBackend, state: JobState, sources: BackupSources
) -> tuple[list[str], SourceScan]:
    """Verify the destination while scanning the sources, which are usually on another disk."""
    verification_done = Event()

    def report_progress(file_count: int) -> None:
        if verification_done.is_set():  # one task at a time is shown
            ctx.listener.on_progress(f"Scanning {backend.job.name}", file_count)

    with ThreadPoolExecutor(1) as pool:
        scan_future = pool.submit(_scan_sources, backend.job, sources, report_progress)
        corruptions = backend.find_corruption(state)
        verification_done.set()
        return corruptions, scan_future.result()


def _scan_sources(
    job: BackupConfig, sources: BackupSources, progress: Callable[[int], None]
) -> SourceScan:
    if not sources.roots and not job.databases:
        raise HostError(f"there is nothing to save: {sources.list_missing_sources()}")
    return sources.scan(progress)


def _is_unchanged(
    job: BackupConfig, state: JobState, scan: SourceScan, assessment: SourceAssessment | None
) -> bool:
    current_version = state.current_version
    if job.databases:
        return False  # only a dump shows whether a database has changed
    if job.name == BUILTIN_JOB_NAME or scan.read_errors.total_count or not current_version:
        return False
    if current_version.id in state.inferred_suspicions:
        return False  # the version is from release 0.1.0, without owner names or a baseline
    if assessment and bool(assessment.summary) != bool(current_version.suspicion):
        return False  # a suspicion, or its acceptance, must be stored in a new version
    is_intact = (
        current_version.complete
        and not current_version.corruption
        and not current_version.restore_test_failure
    )
    return is_intact and current_version.fingerprint == scan.fingerprint


def _list_warnings(ctx: Context, state: JobState, scan: SourceScan) -> list[str]:
    warnings = []
    if scan.special_files.total_count:
        warnings.append(f"FIFOs, sockets and devices are not saved: {scan.special_files}")
    if future_ids := [
        version.id for version in state.versions if version.is_future(ctx.now().wall)
    ]:
        warnings.append(
            f"versions dated in the future are retained (check the clock): {', '.join(future_ids)}"
        )
    return warnings
