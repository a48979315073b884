"""Runs checks concurrently. A check that hangs or fails does not affect the others."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from autoops.base.background import BackgroundTask
from autoops.base.check import Check
from autoops.config import Config
from autoops.context import Context, open_store
from autoops.model import CheckReport, Incident, IncidentState, Instant
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.state import pauses
from autoops.tools.registry import MONITORING_CHECKS, get_check_class, is_check_enabled
from autoops.units import Duration

LOOP_LOCK = "loop"
"""Held by the process that runs the daemon loop."""
CONFIRMATION_TIMEOUT_S = 40.0
"""How long a cycle waits for a suspected failure, or a repair, to be confirmed."""
POLL_INTERVAL_S = 1.0


def get_check_lock_name(name: str) -> str:
    """Return the lock that a process must hold to record the reports of check `name`."""
    return f"check:{name}"


def get_enabled_checks(config: Config) -> list[str]:
    return [name for name in MONITORING_CHECKS if is_check_enabled(name, config)]


def run_check_safely(check: Check) -> CheckReport:
    try:
        return check.run_check()
    except Exception as error:  # noqa: BLE001 - any error makes the check unknown
        return CheckReport.from_error(check.name, error)


def create_timeout_report(name: str) -> CheckReport:
    return CheckReport.from_failure(
        name, f"timed out after {Duration(get_check_class(name).timeout_s)}"
    )


def record_report(
    ctx: Context,
    detector: IncidentDetector,
    report: CheckReport,
    started_at: Instant,
    respond: Callable[[list[Incident]], None] = lambda _: None,
) -> None:
    """Update the incidents from `report`, whose check run began at `started_at`, and save it.

    `respond` receives the unresolved incidents first, so that a repair does not wait for the save.
    """
    if not ctx.read_only:
        respond(detector.update_incidents(ctx, report, started_at))
        detector.save_report(ctx, report)


def run_checks(ctx: Context, names: Iterable[str]) -> list[CheckReport]:
    """Run the checks concurrently, and record their reports unless the daemon does that already.

    The returned reports omit the findings of paused subjects.
    """
    tasks = {
        name: BackgroundTask(partial(_run_and_record, ctx, name)) for name in dict.fromkeys(names)
    }
    reports = []
    for name, task in tasks.items():
        if task.is_done(max_age_s=get_check_class(name).timeout_s):
            reports.append(task.get_result())
        else:
            reports.append(report := create_timeout_report(name))
            record_report(ctx, IncidentDetector(ctx.store, name), report, ctx.now())
    return reports


def run_checks_until_confirmed(ctx: Context, names: Iterable[str]) -> list[CheckReport]:
    """Call `run_checks`, and repeat provisional runs, so that one cycle can confirm a hang.

    A check with an open incident is not repeated, so that the repair is not delayed.
    """
    reports, started_at = {report.check: report for report in run_checks(ctx, names)}, ctx.now()
    is_recording = not ctx.read_only and not ctx.locks.is_locked(LOOP_LOCK)
    while is_recording and ctx.now().seconds_since(started_at) < CONFIRMATION_TIMEOUT_S:
        unresolved = ctx.store.incidents.list_unresolved()
        checks_with_open_incidents = {
            incident.finding.check
            for incident in unresolved
            if incident.state is IncidentState.OPEN
        }
        provisional_checks = {
            name for name, report in reports.items() if report.is_provisional
        } - checks_with_open_incidents
        if not provisional_checks:
            break
        ctx.clock.sleep(POLL_INTERVAL_S)
        reports |= {report.check: report for report in run_checks(ctx, provisional_checks)}
    return list(reports.values())


def _run_and_record(ctx: Context, name: str) -> CheckReport:
    try:
        with _acquire_check_context(ctx, name) as check_ctx:
            started_at = check_ctx.now()
            report = _run_check_once(check_ctx, name)
            record_report(check_ctx, IncidentDetector(check_ctx.store, name), report, started_at)
            return pauses.suppress_paused_findings(
                report.add_incidents(check_ctx.store.incidents.list_unresolved(name)),
                partial(pauses.get_finding_pause_reason, check_ctx),
            )
    except Exception as error:  # noqa: BLE001 - any error makes the check unknown
        return CheckReport.from_error(name, error)


def _run_check_once(ctx: Context, name: str) -> CheckReport:
    """Create and run the check. An error in its constructor is an unknown report too."""
    try:
        check = get_check_class(name)(ctx)
    except Exception as error:  # noqa: BLE001
        return CheckReport.from_error(name, error)
    with closing(check):
        return run_check_safely(check)


@contextmanager
def _acquire_check_context(ctx: Context, name: str) -> Iterator[Context]:
    """Yield a context that holds the check's lock, waiting for another command if necessary.

    If the daemon loop runs this check, yield a read-only context instead.
    """
    while not ctx.read_only:
        with ExitStack() as stack:
            if name in MONITORING_CHECKS and ctx.locks.is_locked(LOOP_LOCK):
                store = stack.enter_context(closing(open_store(ctx.home, write=False)))
                yield replace(ctx, store=store)
                return
            if stack.enter_context(ctx.locks.acquire(get_check_lock_name(name), timeout_s=0.5)):
                yield ctx
                return
    yield ctx
