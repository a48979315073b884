"""`status`."""

import os
import time
from contextlib import closing, suppress

import click
from rich.console import Group, RenderableType
lazy from rich.live import Live

from autoops import config
from autoops.cli import terminal
from autoops.cli.base import Invocation, command
from autoops.errors import AutoopsError, ConfigError
from autoops.model import Cycle, Status
from autoops.reporting.overview import Overview, build_overview
from autoops.state.claude_usage import format_usd
from autoops.units import format_count


@command()
@click.option("--watch", is_flag=True, help="Keep the view up to date until Ctrl-C.")
def status(invocation: Invocation, watch: bool) -> None:
    """Shows what the daemon or the last cycle stored. To run the checks now, use `check`."""
    invocation, home_hint = invocation.resolve_readable_home()
    if not watch:
        invocation.show(
            _read_overview(invocation),
            lambda view: terminal.print_blocks(_render_overview(invocation, view, home_hint)),
        )
        return
    if invocation.as_json:
        raise AutoopsError("--watch cannot be combined with --json")
    with (
        suppress(KeyboardInterrupt),
        Live(console=terminal.create_console(), auto_refresh=False, screen=True) as live,
    ):
        while True:
            view = _read_overview(invocation)
            live.update(_render_overview(invocation, view, home_hint), refresh=True)
            time.sleep(1)


def _read_overview(invocation: Invocation) -> Overview:
    ctx = invocation.open_context_with_fallback()
    with closing(ctx.store):
        return build_overview(ctx)


def _list_config_errors(invocation: Invocation) -> list[str]:
    try:
        if os.access(invocation.home.config_file, os.R_OK):
            config.load(invocation.home)
    except ConfigError as error:
        return [str(error).splitlines()[0]]
    return []


def _render_overview(invocation: Invocation, view: Overview, home_hint: str) -> RenderableType:
    is_unmonitored = view.monitor.kind == "nothing"
    blocks: list[RenderableType] = [
        terminal.render_line(
            terminal.render_badge(view.status),
            f"{view.host}:",
            terminal.render_text(view.monitor.summary, "bold red" * is_unmonitored),
        )
    ]
    hints = _list_config_errors(invocation)
    if home_hint:
        hints = [home_hint, *hints]
    elif is_unmonitored:
        hints = ["nothing is watching this machine: use `autoops run` or `autoops install`", *hints]
    incidents: list[tuple[object, ...]] = []
    for incident in view.incidents:
        labels = "[drill] " * incident.drill
        labels += "[paused] " * bool(view.find_suppressed(incident.check, incident.subject))
        incidents.append(
            (incident.id, terminal.render_badge(incident.state), labels + incident.summary)
        )
        if incident.pending_plan:
            approval_hint = f"to {incident.pending_plan.description}: autoops approve {incident.id}"
            incidents.append(("", "", terminal.render_text(approval_hint, "bold")))
    sections: dict[str, list[tuple[object, ...]]] = {
        "Checks": [
            (
                terminal.render_badge(_get_check_label(view, name)),
                name,
                c.summary + (f" ({terminal.format_age(c.at)})" if c.stale else ""),
            )
            for name, c in view.checks.items()
            if name != "self" or c.findings
        ],
        "Incidents": incidents,
        "Cycles": [
            (
                terminal.render_badge(c.status),
                name,
                terminal.format_age(c.at)
                + ", overdue" * c.overdue
                + f": {c.reason}" * bool(c.reason),
            )
            for name, c in view.cycles.items()
            if name is not Cycle.MONITORING or view.monitor.kind != "resident"
        ],
        "Proven repairs": [
            (terminal.render_text(f"{r.summary}; {r.advice}", "yellow") if r.advice else r.summary,)
            for r in view.proven_repairs
        ],
        "Paused": [
            (p.subject.replace("*", "everything"), f"for another {p.remaining_s}, by {p.caller}")
            for p in view.pauses
        ],
        "Suppressed findings": [(f"{e.summary} ({e.reason})",) for e in view.suppressed],
        "Claude": [(line,) for line in _format_claude_usage(view)],
        "Alerts": [(line,) for line in _format_alerts(view)],
    }
    for title, rows in sections.items():
        if rows:
            blocks += [terminal.render_heading(title), terminal.render_table(rows)]
    return Group(
        *blocks, *[""] * bool(hints), *(terminal.render_text(hint, "yellow") for hint in hints)
    )


def _get_check_label(view: Overview, name: str) -> str:
    """Return the status of the check, or the reason why a failure in its summary does not count."""
    check = view.checks[name]
    if check.status is not Status.OK:
        return check.status
    if any(finding.check == name for finding in view.suppressed):
        return "paused"
    return "drill" if check.findings else Status.OK


def _format_alerts(view: Overview) -> list[object]:
    alerts = view.alerts
    if not alerts.receiver_count:
        return ["no receiver is configured, so alerts reach only the system log; see [notify] urls"]
    last_delivery = (
        f"last delivery {terminal.format_age(alerts.last_delivered)}"
        if alerts.last_delivered
        else "none delivered yet"
    )
    pending_lines = (
        [terminal.render_text(f"{format_count(alerts.pending_count, 'alert')} waiting", "yellow")]
        if alerts.pending_count
        else []
    )
    return [
        f"{format_count(alerts.receiver_count, 'receiver')}; {last_delivery}",
        *pending_lines,
        *alerts.errors,
    ]


def _format_claude_usage(view: Overview) -> list[object]:
    usage = view.claude
    failure = (
        [terminal.render_text(f"the last call failed: {usage.failure}", "yellow")]
        if usage.failure
        else []
    )
    today = f"{format_usd(usage.usd)} today, in {format_count(usage.calls, 'call')}"
    return [today, *failure] if usage.calls else []
