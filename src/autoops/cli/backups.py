"""`backup` and `restore`."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
lazy from tempfile import TemporaryDirectory

import click

from autoops import guard
from autoops.cli import terminal
from autoops.cli.base import Invocation, command, get_operator_caller
from autoops.config import Config
from autoops.config.backups import BUILTIN_JOB_NAME
from autoops.context import Context
from autoops.model import ActionStatus, AuditEntry, Evidence
from autoops.skills.daily_ops.backups import run_backups
from autoops.store import Store
from autoops.tools.backups import job_state
from autoops.tools.backups.jobs import get_job
from autoops.tools.backups.records import BackupOutcome
from autoops.units import Size
lazy from autoops.tools.backups import discovery, history
lazy from autoops.tools.backups.actions.restore_backup import RestoreBackup
lazy from autoops.tools.backups.actions.restore_from_destination import RestoreFromDestination
lazy from autoops.tools.backups.backends.factory import create_backend

_EXIT_CODES = {BackupOutcome.COMPLETE: 0, BackupOutcome.FAILED: 1}
_INCOMPLETE_EXIT_CODE = 3
_INCOMPLETE_OUTCOMES = (BackupOutcome.PARTIAL, BackupOutcome.UNVERIFIED, BackupOutcome.SUSPECT)


@command(dry_run=True)
@click.argument("name", required=False)
@click.option("--trial", is_flag=True, help="Also run a restore test of the new backup.")
@click.option("--accept-size", is_flag=True, help="Accept that NAME's sources shrank or changed.")
def backup(invocation: Invocation, name: str | None, trial: bool, accept_size: bool) -> int:
    """Without NAME, runs every job and also backs up the configuration and state of autoops.

    Exits with 0 if every backup is complete, 1 if a job failed, and 3 if a version is partial,
    suspect ("doubted") or unverified, or if old versions could not be deleted.
    """
    if accept_size and not name:
        raise click.UsageError("--accept-size needs the name of a backup.")
    with invocation.show_progress(invocation.open_context()) as ctx:
        entries = run_backups(
            ctx, name, force_restore_test=trial, interactive=True, accept_sources=accept_size
        )
    outcome = max(map(_get_outcome, entries), key=list(BackupOutcome).index)
    invocation.show({"outcome": outcome, "actions": entries}, lambda _: _show_actions(entries))
    return _EXIT_CODES.get(outcome, _INCOMPLETE_EXIT_CODE)


@command(dry_run=True)
@click.argument("name", required=False)
@click.argument("paths", nargs=-1)
@click.option("--to", type=click.Path(path_type=Path), help="The directory to restore into.")
@click.option(
    "--from",
    "location",
    metavar="DIR",
    help="Read this destination or restic repository. It needs no configuration or state.",
)
@click.option(
    "--password-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The password of the repository in --from. Default: restic's environment variables.",
)
@click.option(
    "--version",
    default="",
    metavar="ID",
    help="A version ID or its prefix. Default: the one marked latest in --list.",
)
@click.option("--host", default="", metavar="NAME", help="Use only the versions of this host.")
@click.option("--overwrite", is_flag=True, help="Quarantine and replace existing files.")
@click.option(
    "--list", "listing", is_flag=True, help="List the versions (the default without --to)."
)
def restore(
    invocation: Invocation,
    name: str | None,
    paths: tuple[str, ...],
    to: Path | None,
    location: str | None,
    password_file: Path | None,
    version: str,
    host: str,
    overwrite: bool,
    listing: bool,
) -> int:
    """Restores everything, or only PATHS. /srv/site is restored as srv/site below --to.

    Use `--to /` to restore a file to its original location. With --from and without NAME, lists the
    jobs in that destination; the job "autoops" there is the configuration, without its secrets.
    """
    if location is None and password_file:
        raise click.UsageError("--password-file needs --from REPOSITORY.")
    if not (listing or to) and (paths or version or overwrite):
        raise click.UsageError("Specify the output directory with --to DIRECTORY.")
    destination = None if location is None else discovery.parse_destination(location, password_file)
    if not name:
        if not destination or (to and not listing):
            raise click.MissingParameter(
                'List the jobs with "autoops restore --from DIR".',
                param_hint="'NAME'",
                param_type="argument",
            )
        _list_jobs(invocation, destination, host)
        return 0
    if listing or not to:
        _list_versions(invocation, destination, name, host)
        return 0
    directory = to.expanduser().absolute()
    with ExitStack() as stack:
        action: RestoreBackup
        if destination:
            ctx = stack.enter_context(_open_rescue_context(invocation, write=True))
            action = RestoreFromDestination(
                name, directory, version, paths, overwrite, host, destination=destination
            )
        else:
            ctx = invocation.open_context()
            job_name = get_job(ctx, name).name
            action = RestoreBackup(job_name, directory, version, paths, overwrite, host)
        ctx = stack.enter_context(invocation.show_progress(ctx))
        entry = guard.execute_action(ctx, action, "requested by the operator")
    invocation.show(entry, lambda _: _show_actions([entry]))
    return 0 if entry.data.get("complete") else 1


@contextmanager
def _open_rescue_context(invocation: Invocation, *, write: bool) -> Iterator[Context]:
    """Yield a context even if the configuration or the store cannot be used.

    An unusable store is replaced by a temporary one, so the action is then only in the daily log.
    """
    with TemporaryDirectory() as directory, ExitStack() as stack:
        try:
            ctx = invocation.open_context_with_fallback(write=write)
        except Exception:  # noqa: BLE001 - no defect of the state may prevent a restore
            path, write = Path(directory), write and not invocation.dry_run
            store = Store(path, volatile_directory=path / "volatile", write=write)
            stack.callback(store.close)
            ctx = Context(invocation.home, Config(), store, get_operator_caller())
        yield ctx


def _list_jobs(invocation: Invocation, destination: discovery.Destination, host: str) -> None:
    with _open_rescue_context(invocation, write=False) as ctx:
        versions_by_name = {
            name: _describe_versions(reader, discovery.create_empty_state(ctx), host)
            for name, reader in discovery.find_jobs(ctx, destination, host).items()
        }

    def show_jobs(_: object) -> None:
        for name, versions in versions_by_name.items():
            note = " (the configuration)" if name == BUILTIN_JOB_NAME else ""
            terminal.print_blocks(terminal.render_heading(name + note))
            _show_versions(versions)

    jobs = [{"name": name, "versions": versions} for name, versions in versions_by_name.items()]
    invocation.show(jobs, show_jobs)


def _list_versions(
    invocation: Invocation, destination: discovery.Destination | None, name: str, host: str
) -> None:
    if destination:
        with _open_rescue_context(invocation, write=False) as ctx:
            reader = discovery.find_job(ctx, destination, name)
            versions = _describe_versions(reader, discovery.create_empty_state(ctx), host)
    else:
        ctx = invocation.open_context(write=False)
        reader = create_backend(ctx, get_job(ctx, name))
        versions = _describe_versions(reader, job_state.load(ctx, reader.job), host)
    if versions or invocation.as_json:
        invocation.show(versions, _show_versions)
    else:
        location = job_state.format_destination(reader.job)
        terminal.print_line(f"{location} contains no backup of {reader.job.name} yet.")


def _describe_versions(
    reader: history.VersionReader, state: job_state.JobState, host: str
) -> list[Evidence]:
    return [
        {
            "id": entry.version.id,
            "at": entry.version.created_at,
            "host": entry.version.host,
            "files": entry.version.file_count,
            "source_bytes": entry.version.source_bytes,
            "skipped": entry.version.skipped,
            "state": entry.state,
            "reason": entry.reason,
            "future": entry.is_future,
            "latest": entry.is_default,
        }
        for entry in history.list_versions(reader, state, host)
    ]


def _get_outcome(entry: AuditEntry) -> BackupOutcome:
    if entry.result in (ActionStatus.DONE, ActionStatus.DRY_RUN, ActionStatus.UNNEEDED):
        return BackupOutcome.COMPLETE
    if entry.action in ("prune-backups", "after-backup"):
        return BackupOutcome.PARTIAL
    return BackupOutcome(entry.data.get("outcome", BackupOutcome.FAILED))


def _show_actions(entries: list[AuditEntry]) -> None:
    for entry in entries:
        has_only_conflicts = entry.data.get("existing") and not entry.data.get("failed")
        is_partial = has_only_conflicts and entry.result is ActionStatus.FAILED
        outcome = BackupOutcome.PARTIAL if is_partial else entry.data.get("outcome")
        if outcome in _INCOMPLETE_OUTCOMES:
            detail = entry.detail.removeprefix(f"{outcome}: ")
            terminal.print_line(
                terminal.render_badge(str(outcome)), f" {entry.description}:", detail
            )
        else:
            terminal.print_entries([entry])
        for key in ("skipped", "failed", "existing", "special_files"):
            if len(items := entry.data.get(key, ())) > 1:
                terminal.print_blocks(terminal.render_table([item] for item in items))


def _show_versions(versions: list[Evidence]) -> None:
    rows = [
        (
            version["id"],
            terminal.format_timestamp(version["at"]).rpartition(":")[0],
            "" if version["files"] is None else f"{version['files']:,}",
            "" if version["source_bytes"] is None else Size(version["source_bytes"]),
            terminal.render_line(
                terminal.render_badge(version["state"]), *_list_version_labels(version)
            ),
        )
        for version in versions
    ]
    terminal.print_blocks(
        terminal.render_table(rows, "version", "created", "files", "size", "state")
    )
    for version in versions:
        if version["reason"]:
            terminal.print_line(f"{version['id']}: {version['reason']}")


def _list_version_labels(version: Evidence) -> list[str]:
    labels = {
        "(latest)": version["latest"],
        "(dated in the future)": version["future"],
        f"(from {version['host']})": version["host"] not in ("", socket.gethostname()),
    }
    return [label for label, applies in labels.items() if applies]
