"""`autoops cleanup`."""

import click

from autoops.agents.tool import ActionToolResult
from autoops.cli import terminal
from autoops.cli.base import Invocation, command
from autoops.codec import escape_control_characters
from autoops.config.cleanup import CleanupKind
from autoops.skills.daily_ops.cleanup import run_cleanup

_LABELS = {
    "deleted": "delete",
    "compressed": "gzip",
    "removed_folders": "rmdir",
    "problems": "error",
}


@command(dry_run=True)
@click.argument(
    "kind", required=False, type=click.Choice([k.value for k in CleanupKind], case_sensitive=False)
)
def cleanup(invocation: Invocation, kind: str | None) -> int:
    """Lists each file that is deleted or compressed. Name a kind to apply only those rules."""
    with invocation.show_progress(invocation.open_context(last_good=False)) as ctx:
        entries = run_cleanup(ctx, kind)
    rules = f"[[cleanup]] rule{f' for {kind}' if kind else ''}"
    result = ActionToolResult.from_entries(
        *entries, empty_summary=f"Nothing to clean: {invocation.home.config_file} has no {rules}."
    )
    invocation.show(result, _show_result)
    return 0 if result.is_complete else 1


def _show_result(result: ActionToolResult) -> None:
    for entry in result.actions:
        for key, label in _LABELS.items():
            if items := entry.data.get(key):  # rich is too slow for a million lines
                click.echo(
                    "\n".join(f"  {label:6} {escape_control_characters(item)}" for item in items)
                )
        terminal.print_entries([entry])
    if not result.actions:
        terminal.print_line(result.summary)
