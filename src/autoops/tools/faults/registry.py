"""Every fault by name. A fault's module is imported only when a drill uses it."""

from collections.abc import Callable
from typing import NamedTuple

from autoops.context import Context
from autoops.state.drill_lease import DrillLease
lazy from autoops.tools.faults import (
    break_config,
    control,
    corrupt_backup,
    crash_loop,
    exhaust_inodes,
    fill_disk,
    hang_service,
    hold_deleted_file,
    inject_log_errors,
    kill_service,
    open_port,
    runaway_log,
    stress_cpu,
    stress_memory,
    tamper_files,
)
lazy from autoops.tools.faults.base import Fault, UndoRecord
lazy from autoops.tools.faults.sandbox import Sandbox
lazy from autoops.tools.faults.services.base import ServiceFault
lazy from autoops.tools.faults.services.break_config import BreakConfigFault
lazy from autoops.tools.faults.services.hang import HangServiceFault
lazy from autoops.tools.faults.services.kill import KillAnyServiceFault, KillServiceFault

CONTROL = "control"
ALERT_PATH = "alert_path"

type FaultLoader = Callable[[], type[Fault]]


class FaultEntry(NamedTuple):
    description: str
    canary_loader: FaultLoader
    host_loader: FaultLoader | None = None
    service_loader: Callable[[], type[ServiceFault]] | None = None


FAULTS: dict[str, FaultEntry] = {
    "stress_cpu": FaultEntry(
        "Use more CPU than the limit allows",
        lambda: stress_cpu.StressCpuCanaryFault,
        lambda: stress_cpu.StressCpuHostFault,
    ),
    "stress_memory": FaultEntry(
        "Use more memory than the limit allows",
        lambda: stress_memory.StressMemoryCanaryFault,
        lambda: stress_memory.StressMemoryHostFault,
    ),
    "fill_disk": FaultEntry(
        "Fill a disk past its limit",
        lambda: fill_disk.FillDiskCanaryFault,
        lambda: fill_disk.FillDiskHostFault,
    ),
    "kill_service": FaultEntry(
        "Kill a service",
        lambda: kill_service.KillServiceCanaryFault,
        lambda: KillAnyServiceFault,
        lambda: KillServiceFault,
    ),
    "tamper_files": FaultEntry(
        "Add and change watched files",
        lambda: tamper_files.TamperFilesCanaryFault,
        lambda: tamper_files.TamperFilesHostFault,
    ),
    "inject_log_errors": FaultEntry(
        "Write a burst of errors to a log",
        lambda: inject_log_errors.LogErrorsCanaryFault,
        lambda: inject_log_errors.LogErrorsHostFault,
    ),
    "hang_service": FaultEntry(
        "Make a running service stop answering",
        lambda: hang_service.HangServiceCanaryFault,
        service_loader=lambda: HangServiceFault,
    ),
    "crash_loop": FaultEntry(
        "Make a service crash each time it starts", lambda: crash_loop.CrashLoopCanaryFault
    ),
    "break_config": FaultEntry(
        "Edit a service's configuration so that it cannot start",
        lambda: break_config.BreakConfigCanaryFault,
        service_loader=lambda: BreakConfigFault,
    ),
    "exhaust_inodes": FaultEntry(
        "Use up a disk's inodes, but not its bytes", lambda: exhaust_inodes.ExhaustInodesCanaryFault
    ),
    "hold_deleted_file": FaultEntry(
        "Fill a disk with a deleted file that is still open",
        lambda: hold_deleted_file.HoldDeletedFileCanaryFault,
    ),
    "runaway_log": FaultEntry(
        "Fill a disk with one open log", lambda: runaway_log.RunawayLogCanaryFault
    ),
    "open_port": FaultEntry(
        "Listen on a new loopback port",
        lambda: open_port.OpenPortFault,
        lambda: open_port.OpenPortFault,
    ),
    "corrupt_backup": FaultEntry(
        "Corrupt a stored backup", lambda: corrupt_backup.CorruptBackupCanaryFault
    ),
}
DRILLS = {
    CONTROL: FaultEntry(
        "Inject no fault; harmless activity must cause no finding",
        lambda: control.ControlFault,
        lambda: control.ControlFault,
    ),
    **FAULTS,
}
DRILL_DESCRIPTIONS = {
    **{name: entry.description for name, entry in DRILLS.items()},
    ALERT_PATH: "Send every receiver its largest messages; runs only if named",
}
"""Also has the drill that injects no fault and messages the receivers."""


def find_fault_class(name: str, scope: str) -> type[Fault] | None:
    """Return None if the fault is not safe in `scope`."""
    loader = DRILLS[name].host_loader if scope == "host" else DRILLS[name].canary_loader
    return loader() if loader else None


def find_fault(
    ctx: Context, name: str, scope: str, sandbox: Sandbox, service_name: str | None
) -> Fault | None:
    """Return None if the fault has no variant for `service_name` or, without one, for `scope`."""
    if service_name:
        loader = DRILLS[name].service_loader
        return loader()(ctx, sandbox, service_name) if loader else None
    fault_class = find_fault_class(name, scope)
    return fault_class(ctx, sandbox) if fault_class else None


def create_fault(ctx: Context, lease: DrillLease) -> Fault:
    undo_record = UndoRecord.from_lease(lease)
    fault = find_fault(
        ctx, lease.fault, lease.scope, undo_record.sandbox, undo_record.target_service
    )
    assert fault
    return fault
