"""Builds the coverage table from the machine, the configuration and the store."""

from collections.abc import Iterator

from autoops.context import Context
from autoops.host.scheduled_entries import list_scheduled_entries
from autoops.model import Cycle
from autoops.reporting.overview import MonitorStatus, build_overview
from autoops.skills.coverage import jobs, services
from autoops.skills.coverage.backups import BackupEvaluator
from autoops.skills.coverage.cells import build_gap, build_proven_cell, build_row, suggest_command
from autoops.skills.coverage.inventory import Inventory
from autoops.state import proofs, receiver_proofs
from autoops.state.coverage import (
    Aspect,
    Cell,
    CellState,
    Coverage,
    CoverageRow,
    Fix,
    FixKind,
    remove_private_text,
    save_coverage,
)
from autoops.tools.alerts import outbox
from autoops.tools.faults.registry import ALERT_PATH
from autoops.units import Timestamp


def build_coverage(ctx: Context) -> Coverage:
    """Read the machine. This changes nothing on it, and starts no server."""
    monitor, inventory, backups = build_overview(ctx).monitor, Inventory(ctx), BackupEvaluator(ctx)
    rows = [_build_monitor_row(ctx, monitor), *_generate_receiver_rows(ctx)]
    for component in inventory.components:
        cells = (
            services.evaluate_listener(ctx, component)
            if component.kind == "listener"
            else services.evaluate_service(ctx, component, monitor)
        )
        backup_cells, databases = backups.evaluate_component(component)
        ports = component.format_ports()
        rows.append(
            build_row(component.name, component.kind, cells | backup_cells, ports, tuple(databases))
        )
    entries = list_scheduled_entries(inventory.errors)
    rows += jobs.generate_job_rows(ctx, entries, inventory.omitted)
    rows += backups.generate_job_rows()
    now = ctx.now().wall
    return Coverage(
        now,
        Timestamp(now + 2 * ctx.config.get_timing(Cycle.INFRA).get_max_interval_s(now)),
        tuple(rows),
        tuple(inventory.errors),
        tuple(sorted(inventory.omitted)),
        {service.name: proofs.compute_settings_digest(service) for service in ctx.config.services},
    )


def refresh_coverage(ctx: Context) -> Coverage:
    """Return the coverage without its private text, and store it for the dashboard and reports."""
    coverage = remove_private_text(build_coverage(ctx))
    if not ctx.read_only:
        save_coverage(ctx, coverage)
    return coverage


def _build_monitor_row(ctx: Context, monitor: MonitorStatus) -> CoverageRow:
    cell = Cell(CellState.YES, monitor.summary)
    if monitor.kind == "nothing":
        detail = f"{monitor.summary}; until it runs, nothing is watched, probed or repaired"
        cell = build_gap(detail, suggest_command(ctx, "install"))
    return build_row("autoops", "monitor", {Aspect.WATCHED: cell})


def _generate_receiver_rows(ctx: Context) -> Iterator[CoverageRow]:
    command, failures = suggest_command(ctx, "drill", ALERT_PATH), outbox.load_failures(ctx.store)
    receivers = outbox.list_receivers(ctx.config)
    if not receivers:
        instruction = "Set in [notify], with your own Apprise URL"
        fix = Fix(FixKind.MANUAL, instruction, 'urls = ["ntfys://HOST/TOPIC"]')
        gap = build_gap(
            "no receiver is configured, so alerts go only to the system log", fix, command
        )
        yield build_row("alerts", "alerts", {Aspect.DRILLED: gap})
    for receiver in receivers:
        proof = receiver_proofs.get_proof(ctx, receiver.key)
        if failure := failures.get(receiver.key):
            fix = Fix(FixKind.MANUAL, "Correct its URL in [notify], or repair the receiver")
            cell = build_gap(f"its deliveries fail: {failure.error}", fix, command)
        elif not proof:
            cell = build_gap(f"{ALERT_PATH} was never drilled", command)
        elif proof.failure or not proofs.is_recent(ctx, proof.at):
            detail = proof.failure or f"its drill was not within the last {proofs.MAX_AGE}"
            cell = build_gap(detail, command, at=proof.at)
        else:
            cell = build_proven_cell("it accepts the largest alert", proof.at)
        yield build_row(receiver.label, "alerts", {Aspect.DRILLED: cell})
