"""Selects the jobs that `install` registers, and runs `uninstall`."""

from importlib.util import find_spec
from ipaddress import ip_address

from autoops import guard
from autoops.base import claude_client
from autoops.config.schedule import CycleTiming
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import installation, self_copy
from autoops.host.types.installation import BACKUPS_JOB, DAEMON_JOB, DASHBOARD_JOB, SystemJob
from autoops.model import AuditEntry, Cycle
from autoops.skills.drills.reaper import end_abandoned_drill
from autoops.state import drill_lease, heartbeat
from autoops.state.cycle_runs import TIMEOUTS_S
from autoops.tools.installation.actions.install import Install
from autoops.tools.installation.actions.uninstall import StopJobs, Uninstall


def build_install_action(ctx: Context, *, cycles: bool, lead: str, web: bool) -> Install:
    if lead == "claude":
        if not cycles:
            raise AutoopsError("--lead claude needs scheduled cycles; add --cycles")
        claude_client.find_executable(ctx)
    daemon_job = SystemJob(DAEMON_JOB, (*ctx.home.cli_arguments, "run", "--last-good"))
    jobs = build_cycle_jobs(ctx, lead) if cycles else (daemon_job,)
    if web:
        if not find_spec("uvicorn"):
            raise AutoopsError('--web needs the web extra; in a clone, run: pip install ".[web]"')
        jobs += (_build_dashboard_job(ctx),)
    _require_no_unmanaged_daemon(ctx)
    return Install(jobs, self_copy.get_copy_reason(world_readable=web))


def build_cycle_jobs(ctx: Context, lead: str = "rules") -> tuple[SystemJob, ...]:
    options = ("--last-good", *(("--lead", lead) if lead != "rules" else ()))
    jobs = tuple(
        SystemJob(
            cycle,
            (*ctx.home.cli_arguments, "cycle", cycle, *options),
            ctx.config.get_timing(cycle),
            timeout_s=TIMEOUTS_S[cycle],
        )
        for cycle in Cycle
        if cycle is not Cycle.REDTEAM or ctx.config.drills.scheduled
    )
    if any(job.schedule for job in ctx.config.backups):
        # No time limit: each backup runs in a child process that has its own.
        arguments = (*ctx.home.cli_arguments, "backup-due", "--last-good")
        jobs += (SystemJob(BACKUPS_JOB, arguments, CycleTiming.parse("* * * * *")),)
    return jobs


def uninstall(ctx: Context, reason: str) -> AuditEntry:
    # After the uninstall, no autoops process would clean up an interrupted drill.
    if drill_lease.get_lease(ctx):
        guard.execute_action(ctx, StopJobs(), reason)
        end_abandoned_drill(ctx)
    return guard.execute_action(ctx, Uninstall(), reason)


def _build_dashboard_job(ctx: Context) -> SystemJob:
    # The dashboard's user has another default home, and cannot read the configuration.
    web_config = ctx.config.web
    port = web_config.port
    if port < 1024:
        raise AutoopsError(
            f"the unprivileged dashboard cannot use port {port}; set [web] port to 1024 or more"
        )
    options = ["--port", str(port), "--listen", web_config.listen]
    options += [argument for name in web_config.hosts for argument in ("--host", name)]
    arguments = ("--home", str(ctx.home.data_dir), "web", *options)
    return SystemJob(
        DASHBOARD_JOB, arguments, port=port, exposed=not ip_address(web_config.listen).is_loopback
    )


def _require_no_unmanaged_daemon(ctx: Context) -> None:
    """Raise if a manually started `autoops run` would prevent the service from starting."""
    last_heartbeat = heartbeat.get_last_heartbeat(ctx.store)
    if not last_heartbeat or last_heartbeat.stopped or not last_heartbeat.process.is_alive():
        return
    manifest = installation.read_manifest()
    job_pids = {installation.get_job_status(name).pid for name in manifest.jobs} if manifest else ()
    if (pid := last_heartbeat.process.pid) not in job_pids:
        raise AutoopsError(f"autoops is already running as process {pid}; stop it first")
