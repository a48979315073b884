"""Every command by name. A command's module is imported only when it is used."""

from collections.abc import Callable

import click

lazy from autoops.cli import (
    backups,
    check,
    claude,
    cleanup,
    config,
    coverage,
    drills,
    history,
    importing,
    install,
    jobs,
    metrics,
    overrides,
    reports,
    run,
    scheduled_backups,
    status,
    tools,
    web,
)

# By section of `--help`, then by name: the command and its summary.
COMMANDS: dict[str, dict[str, tuple[Callable[[], click.Command], str]]] = {
    "Monitor and repair": {
        "run": (lambda: run.run, "Run the daemon: monitor, repair and run scheduled cycles."),
        "check": (lambda: check.check, "Run every check once, and change nothing."),
        "cycle": (lambda: run.cycle, "Run one cycle, such as from cron or a timer."),
    },
    "Inspect": {
        "status": (lambda: status.status, "Show the current status of the machine."),
        "incidents": (lambda: history.incidents, "Show open and past incidents."),
        "audit": (lambda: history.audit, "Show what was changed, and why."),
        "web": (lambda: web.web, "Serve the read-only dashboard."),
        "metrics": (lambda: metrics.metrics, "Print Prometheus metrics."),
    },
    "Intervene": {
        "approve": (lambda: overrides.approve, "Apply a plan that awaits approval."),
        "undo": (lambda: overrides.undo, "Reverse an action."),
        "accept": (lambda: overrides.accept, "Accept a change to files, ports or the firewall."),
        "pause": (lambda: overrides.pause, "Suspend incidents, repairs and alerts for a time."),
        "resume": (lambda: overrides.resume, "End a pause."),
    },
    "Test": {
        "drill": (lambda: drills.drill, "Inject faults and score the response."),
        "coverage": (lambda: coverage.show_coverage, "Show what is covered, and each gap."),
        "scorecard": (lambda: drills.show_scorecard, "Show the results of past drills."),
    },
    "Daily operations": {
        "backup": (lambda: backups.backup, "Back up now."),
        "backup-due": (lambda: scheduled_backups.backup_due, "Run the backups that are due."),
        "restore": (lambda: backups.restore, "List a backup's versions, or restore one."),
        "cleanup": (lambda: cleanup.cleanup, "Apply the cleanup rules now."),
        "job": (lambda: jobs.job, "Run a scheduled job, and record its result."),
        "report": (lambda: reports.report, "Write the daily or weekly report."),
        "tool": (lambda: tools.tool, "List the agents' tools, or run one."),
    },
    "Set up": {
        "init": (lambda: config.init, "Write a starting configuration for this machine."),
        "import": (lambda: importing.import_config, "Convert a Monit configuration."),
        "edit": (lambda: config.edit, "Edit the configuration, and save it if it is valid."),
        "doctor": (lambda: config.doctor, "Check configuration, permissions and scheduling."),
        "install": (lambda: install.install, "Install autoops as a system service."),
        "uninstall": (lambda: install.uninstall, "Remove the system service, but not the data."),
    },
    "Claude": {
        "ask": (lambda: claude.ask, "Ask Claude about this machine, read-only."),
        "claude": (lambda: claude.claude, "Set up Claude's workspace."),
        "mcp": (lambda: claude.mcp, "Serve the tools over MCP."),
    },
}
