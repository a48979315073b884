"""`run` and `cycle`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import click

from autoops.cli.base import Invocation, command
from autoops.model import Cycle
lazy from autoops.agents.lead import run_cycle
lazy from autoops.claude.lead import lead_cycle
lazy from autoops.cli.tool_output import show_cycle_result
lazy from autoops.daemon import investigation_trigger, metrics_textfile, runner
lazy from autoops.host import allocator


def add_unattended_options(function: Callable[..., Any]) -> Callable[..., Any]:
    watch_only_help = "Record what would be repaired or deleted, and alert instead."
    last_good_help = "If the configuration is invalid, use the last valid one."
    function = click.option("--last-good", is_flag=True, help=last_good_help)(function)
    return click.option("--watch-only", is_flag=True, help=watch_only_help)(function)


@command(json=False, dry_run=True)
@add_unattended_options
def run(invocation: Invocation, watch_only: bool, last_good: bool) -> None:
    """Reloads the configuration when it changes. Stop with Ctrl-C. --dry-run means --watch-only."""
    watch_only |= invocation.dry_run
    # Report a configuration error before the re-exec, in the same format as other commands.
    invocation.create_config_reloader(last_good=last_good)
    flags = ["--last-good"] * last_good + ["--watch-only"] * watch_only
    allocator.exec_module("autoops.daemon.__main__", *flags, *invocation.home.cli_arguments)
    # Reached only on Windows, where `exec_module` does nothing.
    runner.run_daemon(invocation.home, last_good=last_good, watch_only=watch_only)


@command(dry_run=True)
@click.argument("name", type=click.Choice([cycle.value for cycle in Cycle], case_sensitive=False))
@click.option(
    "--lead",
    type=click.Choice(["rules", "claude"], case_sensitive=False),
    default="rules",
    show_default=True,
    help="The Lead, which directs the agents.",
)
@add_unattended_options
def cycle(invocation: Invocation, name: str, lead: str, watch_only: bool, last_good: bool) -> int:
    """Exits with 0 if every step completed, even if the checks found problems."""
    selected_cycle = Cycle(name)
    ctx = invocation.open_unattended_context(last_good=last_good, watch_only=watch_only)
    with nullcontext(ctx) if invocation.as_json else invocation.show_progress(ctx) as ctx:
        if lead == "claude":
            result = lead_cycle(ctx, selected_cycle)
        elif selected_cycle is Cycle.REDTEAM:
            with runner.ensure_loop_running(ctx):
                result = run_cycle(ctx, selected_cycle)
        else:
            result = run_cycle(ctx, selected_cycle)
    invocation.show(result, show_cycle_result)
    if selected_cycle is Cycle.MONITORING and ctx.config.metrics.textfile:
        metrics_textfile.write_after_cycle(ctx)
    if selected_cycle is Cycle.MONITORING and ctx.config.claude.enabled:
        investigation_trigger.investigate_pending(ctx)
    return 0 if result.complete else 1
