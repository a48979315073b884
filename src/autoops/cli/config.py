"""`init`, `edit` and `doctor`."""

import shutil
import sys
import tempfile
from pathlib import Path

import click
import msgspec

from autoops import config
from autoops.admin import config_template
from autoops.admin.config_editing import execute_config_write
from autoops.admin.diagnostic_result import Diagnostic
from autoops.admin.doctor import run_diagnostics
from autoops.agents.tool import ActionToolResult
from autoops.cli import terminal
from autoops.cli.base import Invocation, command
from autoops.cli.tool_output import show_tool_result
from autoops.context import Context
from autoops.errors import AutoopsError, ConfigError
from autoops.model import ActionStatus, FrozenStruct, Status
from autoops.tools.installation.actions.edit_config import EditConfig
from autoops.tools.installation.actions.write_config import WriteConfig
lazy from autoops.incidents.alert_delivery import send_test_alert

CLI_AUDIT_REASON = "requested on the command line"


class ConfigInitResult(ActionToolResult, frozen=True):
    path: str = ""
    services: list[str] = []
    logs: list[str] = []
    text: str = ""


class DoctorResult(FrozenStruct, frozen=True):
    status: Status
    diagnostics: dict[str, list[Diagnostic]] = msgspec.field(name="probes")


@command(dry_run=True)
@click.option("--watch-only", is_flag=True, help="Alert, but repair and delete nothing.")
@click.option("--force", is_flag=True, help="Replace an existing configuration. A copy is kept.")
def init(invocation: Invocation, watch_only: bool, force: bool) -> int:
    """The file contains the running services with their probes and logs. It enables no deletion."""
    template = config_template.generate_config(invocation.home, watch_only=watch_only)
    ctx = invocation.open_context_with_fallback(write=True)
    tool_result = ActionToolResult.from_entries(
        execute_config_write(ctx, WriteConfig(template.text, force), CLI_AUDIT_REASON)
    )
    result = ConfigInitResult(
        tool_result.status,
        tool_result.summary,
        tool_result.actions,
        str(invocation.home.config_file),
        template.services,
        template.logs,
        template.text,
    )
    invocation.show(result, _show_init_result)
    return 0 if result.is_complete else 1


@command(dry_run=True)
def edit(invocation: Invocation) -> int:
    """Opens a copy in $VISUAL or $EDITOR. Only a valid configuration is saved."""
    file = invocation.home.config_file
    try:
        original_data = file.read_bytes()
    except FileNotFoundError:
        raise AutoopsError(f"{file} does not exist; create it with `autoops init`") from None
    temporary_path = Path(tempfile.mkdtemp(prefix="autoops-edit-"), file.name)
    temporary_path.write_bytes(original_data)
    is_saved = False
    try:
        action = EditConfig(original_data, _edit_until_valid(temporary_path, file))
        tool_result = ActionToolResult.from_entries(
            execute_config_write(
                invocation.open_context_with_fallback(write=True), action, CLI_AUDIT_REASON
            )
        )
        is_saved = tool_result.is_complete
    finally:
        if is_saved or temporary_path.read_bytes() == original_data:
            shutil.rmtree(temporary_path.parent)
        else:
            click.echo(f"Your edit is kept as {temporary_path}", err=True)
    invocation.show(tool_result, show_tool_result)
    return 0 if is_saved else 1


@command()
@click.option("--test-alert", is_flag=True, help="Also send a test alert to every receiver.")
def doctor(invocation: Invocation, test_alert: bool) -> int:
    """Exits with 1 if something is broken or could not be checked. Warnings alone exit with 0."""
    diagnostics_by_name = run_diagnostics(invocation.open_context_with_fallback())
    if test_alert and "alerts" in diagnostics_by_name:
        diagnostics_by_name["test alert"] = _send_test_alert(invocation.open_context())
    severities = {
        diagnostic.severity
        for diagnostics in diagnostics_by_name.values()
        for diagnostic in diagnostics
    }
    invocation.show(
        DoctorResult(Status.get_worst(severities), diagnostics_by_name), _show_doctor_result
    )
    return 1 if severities & {Status.CRITICAL, Status.UNKNOWN} else 0


def _edit_until_valid(temporary_path: Path, config_path: Path) -> bytes:
    while True:
        click.edit(filename=str(temporary_path))
        try:
            config.parse(edited_data := temporary_path.read_bytes(), config_path)
        except ConfigError as error:
            if not sys.stdin.isatty():
                raise
            terminal.create_console(stderr=True).print(
                *map(terminal.render_text, str(error).splitlines()), sep="\n"
            )
            click.confirm("Edit it again?", default=True, abort=True, err=True)
        else:
            return edited_data


def _send_test_alert(ctx: Context) -> list[Diagnostic]:
    if not ctx.config.notify.receivers:
        return [Diagnostic(Status.CRITICAL, "no receiver is configured; see [notify] urls")]
    return [
        Diagnostic(Status.CRITICAL, f"{receiver}: {error}")
        if error
        else Diagnostic(Status.OK, f"delivered to {receiver}")
        for receiver, error in send_test_alert(ctx).items()
    ]


def _show_init_result(result: ConfigInitResult) -> None:
    status = result.actions[0].result
    if status is ActionStatus.DRY_RUN:
        terminal.print_blocks(*map(terminal.render_text, result.text.split("\n")))
    terminal.print_entries(result.actions)
    if status is ActionStatus.DONE:
        discovered = {"services": result.services, "logs": result.logs}
        terminal.print_blocks(
            terminal.render_table((k, ", ".join(v) or "none found") for k, v in discovered.items())
        )
        terminal.print_line(
            "Next: add a receiver with `autoops edit`, then `autoops doctor --test-alert`."
        )


def _show_doctor_result(result: DoctorResult) -> None:
    rows: list[tuple[object, ...]] = []
    for name, diagnostics in result.diagnostics.items():
        for diagnostic in diagnostics:
            rows.append((terminal.render_badge(diagnostic.severity), name, diagnostic.summary))
            rows += (
                ("", "", terminal.render_text(line, "dim"))
                for line in diagnostic.advice.splitlines()
            )
    terminal.print_blocks(terminal.render_table(rows))
