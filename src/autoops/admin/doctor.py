"""Implements `doctor`: read-only diagnostics of autoops's own setup.

Each section is a function in `SECTIONS`. It yields problems, and passed tests with severity OK.
"""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import closing

lazy from apprise import Apprise

from autoops import __version__, config
from autoops.admin import container_diagnostics, diagnostics
from autoops.admin.diagnostic_result import Diagnostic
from autoops.admin.installation import build_cycle_jobs
from autoops.base import claude_client, executables
from autoops.context import Context
from autoops.errors import AutoopsError, ConfigError, format_error
from autoops.host import access, installation, paths, services
from autoops.host.types.installation import (
    DAEMON_JOB,
    DASHBOARD_JOB,
    InstallManifest,
    format_timings,
)
from autoops.model import Cycle, Status
from autoops.state import claude_usage, heartbeat, proven_repairs
from autoops.tools.alerts import outbox
from autoops.tools.installation import trust
from autoops.tools.scheduled_jobs.diagnostics import diagnose_jobs
from autoops.units import Duration, format_count

_REINSTALL_ADVICE = "run `autoops install` again, with the same options"


def run_diagnostics(ctx: Context) -> dict[str, list[Diagnostic]]:
    """Return the diagnostics of each section, or only the error if the configuration is invalid."""
    try:
        config.load(ctx.home)
    except ConfigError as error:
        return {"configuration": [Diagnostic(Status.CRITICAL, str(error))]}
    return {name: _run_section(check_section, ctx) for name, check_section in SECTIONS.items()}


def _run_section(
    check_section: Callable[[Context], Iterator[Diagnostic]], ctx: Context
) -> list[Diagnostic]:
    results: list[Diagnostic] = []
    try:
        results.extend(check_section(ctx))
    except (AutoopsError, OSError) as error:
        results.append(Diagnostic(Status.UNKNOWN, format_error(error)))
    return results


def _check_configuration(ctx: Context) -> Iterator[Diagnostic]:
    configuration, config_file = ctx.config, ctx.home.config_file
    if not config_file.exists():
        yield Diagnostic(
            Status.OK, f"{config_file} does not exist, so the defaults apply", "run `autoops init`"
        )
        return
    yield Diagnostic(Status.OK, f"{config_file} is valid (mode: {configuration.mode})")
    paths = [("[[watch]]", watch.path) for watch in configuration.watches]
    paths += [("[[disk]]", disk.path) for disk in configuration.disks]
    paths += [("[[cleanup]]", rule.path) for rule in configuration.cleanups]
    static_jobs = [job for job in configuration.backups if not job.before_command]
    paths += [("[[backup]]", source) for job in static_jobs for source in job.sources]
    logs = [log.path for log in configuration.logs if not log.is_system(ctx.home.config_dir)]
    paths += [("[[log]]", path) for path in logs if path]
    for table, path in paths:
        if not os.path.exists(path) and not next(glob.iglob(str(path), recursive=True), None):
            yield Diagnostic(
                Status.WARNING, f"{table}: no file or directory matches {path}", "check the path"
            )


def _check_programs(ctx: Context) -> Iterator[Diagnostic]:
    config_directory = ctx.home.config_dir
    plugin_programs = [
        (plugin.name, os.path.expanduser(plugin.command[0]), config_directory, None)
        for plugin in ctx.config.plugins
    ]
    other_programs = [
        (
            service.name,
            service.command[0],
            service.directory or config_directory,
            service.env.get("PATH"),
        )
        for service in ctx.config.services
        if service.command
    ]
    other_programs += [
        (job.name, "restic", config_directory, None) for job in ctx.config.backups if job.restic
    ]
    for name, program, directory, search_path in (*plugin_programs, *other_programs):
        if not executables.find_executable(program, directory, search_path):
            advice = "install it, or give its full path"
            yield Diagnostic(
                Status.CRITICAL, f"{name} needs {program}, which cannot be run", advice
            )
    with closing(services.ServiceManager()) as manager:
        for service in ctx.config.services:
            if service.command or service.is_containerized:
                continue
            state = manager.get_state(service.name)
            if state.phase is services.ServicePhase.MISSING:
                yield Diagnostic(
                    Status.CRITICAL, f"{service.name} {state.cause}", "check the service name"
                )


def _check_proofs(ctx: Context) -> Iterator[Diagnostic]:
    for repair in proven_repairs.list_proven_repairs(ctx):
        severity = Status.WARNING if repair.advice else Status.OK
        yield Diagnostic(severity, repair.summary, repair.advice)


def _check_permissions(ctx: Context) -> Iterator[Diagnostic]:
    results = list(_find_permission_problems(ctx))
    yield from results or [Diagnostic(Status.OK, f"{ctx.home.data_dir} is writable and private")]


def _find_permission_problems(ctx: Context) -> Iterator[Diagnostic]:
    home, manifest = ctx.home, _get_manifest(ctx)
    for directory in (home.private_dir, home.logs_dir, home.reports_dir):
        existing_ancestor = next(
            path for path in (directory, *directory.parents) if os.path.exists(path)
        )
        if not os.access(existing_ancestor, os.W_OK | os.X_OK):
            advice = "run autoops as the owner of that directory, or choose another --home"
            yield Diagnostic(Status.CRITICAL, f"cannot write to {existing_ancestor}", advice)
            return
    for path in (home.config_file, home.private_dir):
        if reason := access.get_exposure_reason(path):
            yield _build_diagnostic(Status.WARNING, reason)
    if paths.is_admin() and (reason := trust.get_unsafe_reason(ctx)):
        yield _build_diagnostic(Status.CRITICAL if manifest else Status.WARNING, reason)
    if manifest and (reason := access.get_untrusted_reason(manifest.python)):
        yield _build_diagnostic(Status.CRITICAL, reason)
    if manifest and (reason := access.get_unshared_reason(home)):
        yield Diagnostic(Status.WARNING, reason, _REINSTALL_ADVICE)


def _build_diagnostic(severity: Status, reason: str) -> Diagnostic:
    """Split `reason` at its last `; ` into the summary and the advice."""
    return Diagnostic(severity, *reason.rsplit("; ", 1))


def _check_scheduling(ctx: Context) -> Iterator[Diagnostic]:
    last_heartbeat, manifest = heartbeat.get_last_heartbeat(ctx.store), _get_manifest(ctx)
    live_heartbeat = (
        last_heartbeat
        if last_heartbeat
        and last_heartbeat.is_live(ctx.now())
        and last_heartbeat.process.is_alive()
        else None
    )
    if not manifest:
        if live_heartbeat:
            yield Diagnostic(
                Status.OK,
                f"autoops is running as process {live_heartbeat.process.pid}, but is not installed",
            )
        elif other_home := installation.get_installed_home():
            yield Diagnostic(
                Status.WARNING, f"autoops is installed for another home, {other_home.data_dir}"
            )
        else:
            advice = installation.get_unsupported_reason() and "start `autoops run`"
            summary = "autoops is neither running nor installed"
            yield Diagnostic(Status.WARNING, summary, advice or "run `autoops install`")
        return
    yield from _check_jobs(manifest)
    if DAEMON_JOB not in manifest.jobs:
        registered_timings = {
            name: timing for name, timing in manifest.jobs.items() if name != DASHBOARD_JOB
        }
        if registered_timings != format_timings(build_cycle_jobs(ctx)):
            yield Diagnostic(
                Status.WARNING, "the installed timers no longer match [schedule]", _REINSTALL_ADVICE
            )
    elif not live_heartbeat:
        elapsed_text = (
            f"for {Duration(ctx.now().seconds_since(last_heartbeat.at))}"
            if last_heartbeat
            else "yet"
        )
        yield Diagnostic(
            Status.CRITICAL,
            f"the service has written no heartbeat {elapsed_text}",
            _REINSTALL_ADVICE,
        )
    elif live_heartbeat.version != __version__:
        summary = f"the service runs version {live_heartbeat.version}, not {__version__}"
        yield Diagnostic(Status.WARNING, summary, _REINSTALL_ADVICE)


def _check_jobs(manifest: InstallManifest) -> Iterator[Diagnostic]:
    if not manifest.python.exists():
        yield Diagnostic(
            Status.CRITICAL,
            f"the installed Python, {manifest.python}, is missing",
            _REINSTALL_ADVICE,
        )
    for name, timing in manifest.jobs.items():
        state = installation.get_job_status(name)
        if state.problem:
            yield Diagnostic(Status.CRITICAL, state.problem, _REINSTALL_ADVICE)
        elif state.failure:
            yield Diagnostic(
                Status.WARNING, f"the last {name} cycle failed", f"see {state.failure}"
            )
        else:
            schedule = "continuously" if timing == "always" else timing
            yield Diagnostic(Status.OK, f"{state.label} runs {schedule}")


def _get_manifest(ctx: Context) -> InstallManifest | None:
    manifest = installation.read_manifest()
    return manifest if manifest and manifest.data_dir == ctx.home.data_dir else None


def _check_alerts(ctx: Context) -> Iterator[Diagnostic]:
    if not (urls := [receiver.url for receiver in ctx.config.notify.receivers]):
        summary = "no receiver is configured, so alerts reach only the system log"
        yield Diagnostic(Status.WARNING, summary, "add a URL to `urls` under [notify]")
        return
    invalid_url_numbers = [
        number for number, url in enumerate(urls, start=1) if not Apprise.instantiate(url)
    ]
    for number in invalid_url_numbers:  # by number, since a URL may contain a password
        summary = f"[notify] url {number} is not a valid Apprise URL"
        yield Diagnostic(Status.CRITICAL, summary, "check its scheme and its token")
    problems = list(_check_deliveries(ctx))
    yield from problems
    if not invalid_url_numbers and not problems:
        yield Diagnostic(Status.OK, f"alerts go to {format_count(len(urls), 'receiver')}")


def _check_deliveries(ctx: Context) -> Iterator[Diagnostic]:
    backlog, failures = ctx.store.outbox.count_pending(), outbox.load_failures(ctx.store)
    for receiver in outbox.list_receivers(ctx.config):
        backlog_text = f"backlog: {format_count(backlog.get(receiver.key, 0), 'alert')}"
        if failure := failures.get(receiver.key):
            summary = f"{failure.describe_failure()} ({backlog_text})"
            yield Diagnostic(Status.WARNING, summary, "run `autoops doctor --test-alert`")
        elif receiver.key in backlog:
            summary = f"{receiver.label} has undelivered alerts ({backlog_text})"
            yield Diagnostic(Status.WARNING, summary, "run `autoops cycle monitoring`")


def _check_claude(ctx: Context) -> Iterator[Diagnostic]:
    has_saved_key = os.path.exists(claude_client.get_credentials_path(ctx.home))
    last_usage = claude_usage.get_last_call(ctx.store)
    is_claude_lead = _get_manifest(ctx) and last_usage and last_usage.purpose in Cycle
    if not (ctx.config.claude.enabled or has_saved_key or is_claude_lead):
        return
    if reason := claude_client.get_login_failure_reason(ctx):
        yield _build_diagnostic(Status.WARNING, reason)
    else:
        yield Diagnostic(Status.OK, "a scheduled run can log in to Claude; no request was sent")
    if last_usage and last_usage.failure:
        yield Diagnostic(Status.WARNING, f"the last call to Claude failed: {last_usage.failure}")


SECTIONS: dict[str, Callable[[Context], Iterator[Diagnostic]]] = {
    "configuration": _check_configuration,
    "programs": _check_programs,
    "containers": container_diagnostics.check_containers,
    "probes": diagnostics.check_probes,
    "backups": diagnostics.check_backups,
    "jobs": lambda ctx: (Diagnostic(*result) for result in diagnose_jobs(ctx)),
    "coverage": diagnostics.check_coverage,
    "proofs": _check_proofs,
    "permissions": _check_permissions,
    "scheduling": _check_scheduling,
    "alerts": _check_alerts,
    "claude": _check_claude,
}
