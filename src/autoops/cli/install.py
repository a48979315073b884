"""`install` and `uninstall`.

Each command first calls the guard with a read-only context, so that a refused request writes
nothing into a home that another user may control.
"""

from contextlib import closing
from dataclasses import replace

import click

from autoops import guard
from autoops.admin import installation
from autoops.agents.tool import ActionToolResult
from autoops.base import claude_client
from autoops.cli import terminal
from autoops.cli.base import Invocation, command
from autoops.cli.config import CLI_AUDIT_REASON
from autoops.codec import escape_control_characters
from autoops.host import access
from autoops.host.installation import get_installed_home, get_job_status, render_definitions
from autoops.host.types.installation import DASHBOARD_JOB, format_timings
from autoops.model import ActionStatus
from autoops.tools.installation.actions.install import Install
from autoops.tools.installation.actions.uninstall import Uninstall


class InstallResult(ActionToolResult, frozen=True):
    jobs: dict[str, str] = {}
    """The schedule of each job, by name."""
    definitions: dict[str, str] = {}
    """The text of each systemd unit or scheduled task, by path."""


@command(dry_run=True)
@click.option("--cycles", is_flag=True, help="Install a timer for each cycle, and no daemon.")
@click.option(
    "--lead",
    type=click.Choice(["rules", "claude"], case_sensitive=False),
    default="rules",
    help="The Lead of the cycles that --cycles installs.",
)
@click.option("--web", is_flag=True, help="Also serve the dashboard, as an unprivileged service.")
def install(invocation: Invocation, cycles: bool, lead: str, web: bool) -> int:
    """autoops starts at once. To upgrade, run this again; the new options replace the old ones."""
    read_only_ctx = invocation.open_context(write=False, last_good=False)
    with closing(read_only_ctx.store):
        action = installation.build_install_action(read_only_ctx, cycles=cycles, lead=lead, web=web)
        definitions = render_definitions(action.jobs, action.python)
        entry = guard.execute_action(read_only_ctx, action, CLI_AUDIT_REASON)
    if entry.result is ActionStatus.DRY_RUN and not invocation.dry_run:
        with invocation.show_progress(invocation.open_context()) as ctx:
            if lead == "claude":
                claude_client.ensure_scheduler_credentials(ctx)
            entry = guard.execute_action(ctx, action, CLI_AUDIT_REASON)
    tool_result = ActionToolResult.from_entries(entry)
    result = InstallResult(
        tool_result.status, tool_result.summary, (entry,), format_timings(action.jobs), definitions
    )
    invocation.show(result, lambda _: _show_install_result(invocation, action, result))
    return 0 if result.is_complete else 1


@command(dry_run=True)
def uninstall(invocation: Invocation) -> int:
    """`command` services that autoops started keep running."""
    invocation = replace(invocation, home=get_installed_home() or invocation.home)
    read_only_ctx = invocation.open_context_with_fallback()
    with closing(read_only_ctx.store):
        entry = guard.execute_action(read_only_ctx, Uninstall(), CLI_AUDIT_REASON)
    if entry.result is ActionStatus.DRY_RUN and not invocation.dry_run:
        entry = installation.uninstall(
            invocation.open_context_with_fallback(write=True), CLI_AUDIT_REASON
        )
    result = ActionToolResult.from_entries(entry)
    # Avoid rich, which imports modules on demand: the program's files may be deleted by now.
    invocation.show(result, lambda _: click.echo(escape_control_characters(result.summary)))
    return 0 if result.is_complete else 1


def _show_install_result(invocation: Invocation, action: Install, result: InstallResult) -> None:
    if invocation.dry_run:
        for path, text in result.definitions.items():
            terminal.print_blocks(
                terminal.render_heading(path), *map(terminal.render_text, text.splitlines())
            )
        terminal.print_line()
    terminal.print_entries(result.actions)
    if result.actions[0].result is not ActionStatus.DONE:
        return
    rows = [
        (get_job_status(name).label, "runs continuously" if schedule == "always" else schedule)
        for name, schedule in result.jobs.items()
    ]
    rows.append(("configuration", str(invocation.home.config_file)))
    for job in action.jobs:
        if job.name == DASHBOARD_JOB:
            token = invocation.home.web_token_file
            rows.append(("dashboard", f"http://127.0.0.1:{job.port}/, with the token in {token}"))
    terminal.print_blocks(terminal.render_table(rows))
    status_command = " ".join(("autoops", *invocation.home.cli_arguments, "status"))
    terminal.print_line(
        f"`{status_command}` shows the status. Members of the group {access.GROUP} can run it too."
    )
