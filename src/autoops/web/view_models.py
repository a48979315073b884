"""Table rows for services and backups, built only from the store.

The installed dashboard cannot read the configuration, so the names of services and backup jobs
come from the latest check reports.
"""

from dataclasses import dataclass

from autoops.context import Context
from autoops.model import Status
from autoops.reporting.overview import Overview, list_backup_jobs
from autoops.tools.backups.records import BackupRun, RestoreTestRun


@dataclass(frozen=True)
class ServiceRow:
    name: str
    status: Status
    state: str
    pid: int | None
    problem: str


@dataclass(frozen=True)
class BackupRow:
    name: str
    problem: str
    last_run: BackupRun | None
    last_restore_test: RestoreTestRun | None
    next_run_at: str
    schedule: str


def build_service_rows(overview: Overview) -> list[ServiceRow]:
    """Return a row for each service, worst first. All are UNKNOWN if the report is stale."""
    if not (check := overview.checks.get("services")):
        return []
    findings, rows = {finding.subject: finding for finding in check.findings}, []
    for service in check.details.get("services", ()):
        name, state, finding = service["name"], service["state"], findings.get(service["name"])
        if check.stale:
            rows.append(ServiceRow(name, Status.UNKNOWN, "unknown", None, f"last seen {state}"))
        elif finding:
            problem = finding.summary.removeprefix(f"{name} ")
            rows.append(ServiceRow(name, finding.severity, state, service["pid"], problem))
        else:
            suppressed = overview.find_suppressed("services", name)
            status = (
                Status.OK if state in ("running", "idle") and not suppressed else Status.UNKNOWN
            )
            reason = suppressed.reason if suppressed else ""
            rows.append(ServiceRow(name, status, state, service["pid"], reason))
    return sorted(rows, key=lambda row: -row.status.rank)


def build_backup_rows(ctx: Context, overview: Overview) -> list[BackupRow]:
    records, check = ctx.store.records, overview.checks.get("backups")
    problems = {finding.subject: finding.summary for finding in check.findings} if check else {}
    problems |= {
        e.subject: f"{e.summary} ({e.reason})" for e in overview.suppressed if e.check == "backups"
    }
    names = [*list_backup_jobs(ctx), *(run.job for run in records.list_latest(BackupRun, 20))]
    jobs = check.details.get("jobs", ()) if check else ()
    jobs_by_name = {job["name"]: job for job in jobs}
    return [
        BackupRow(
            name,
            problems.get(name, ""),
            next(iter(records.list_latest(BackupRun, 1, job=name)), None),
            next(iter(records.list_latest(RestoreTestRun, 1, job=name)), None),
            jobs_by_name.get(name, {}).get("next_run_at") or "",
            jobs_by_name.get(name, {}).get("schedule", ""),
        )
        for name in dict.fromkeys(names)
    ]
