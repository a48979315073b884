"""Plans for a full disk. Other health findings, including forecasts, have no plan."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from autoops.base.playbook import NoAction, Plan
from autoops.codec import from_builtins
from autoops.context import Context
from autoops.model import Finding
from autoops.units import Size
lazy from autoops.host import mounts, processes
lazy from autoops.tools.cleanup.actions.free_disk_space import FreeDiskSpace
lazy from autoops.tools.cleanup.actions.trim_log import TrimLog
lazy from autoops.tools.cleanup.disk_pressure import find_disk_rules, is_on_disk
lazy from autoops.tools.disks import usage
lazy from autoops.tools.health.disk_consumers import OpenFileEvidence, SpaceEvidence
lazy from autoops.tools.services.actions.restart_service import RestartCause
lazy from autoops.tools.services.lookup import find_service_by_pid
lazy from autoops.tools.services.playbook import plan_restart

_MIN_RESTART_FRACTION = 0.05
"""A process is restarted only if its deleted files use this fraction of the disk."""


def generate_plans(ctx: Context, finding: Finding) -> Iterator[Plan | NoAction]:
    if finding.kind not in ("disk_full", "inodes_full"):
        return
    disk = Path(finding.subject)
    if find_disk_rules(ctx, disk):
        yield Plan(FreeDiskSpace(disk))
    else:
        yield NoAction(f"no [[cleanup]] rule allows deleting anything on {disk}")
    if finding.kind == "disk_full":
        evidence = from_builtins(finding.evidence, SpaceEvidence)
        yield from _generate_trim_plans(ctx, disk, evidence.written_files)
        if evidence.deleted_files:
            yield from _generate_restart_plans(ctx, disk)


def _generate_trim_plans(
    ctx: Context, disk: Path, files: list[OpenFileEvidence]
) -> Iterator[Plan | NoAction]:
    for index, file in enumerate(sorted(files, key=lambda file: -file.size_bytes)):
        action = TrimLog(Path(file.path), disk)
        if action.find_rule(ctx):
            yield Plan(action)
        elif index == 0:
            yield NoAction(
                f"{file.process_name} (pid {file.pid}) writes {file.path},"
                " which no rule lets autoops trim"
            )


def _generate_restart_plans(ctx: Context, disk: Path) -> Iterator[Plan | NoAction]:
    """Scan the processes again, since those in the evidence may have exited or closed the files."""
    files = processes.list_open_files(
        mounts.find_mount(disk, mounts.list_mounts()), deleted_only=True
    )
    deleted_bytes_by_process: Counter[tuple[int, str]] = Counter()
    unique_files = {
        (f.pid, f.device, f.inode): f for f in files if is_on_disk(ctx, disk, Path(f.path))
    }
    for file in unique_files.values():
        deleted_bytes_by_process[file.pid, file.process_name] += file.size_bytes
    min_bytes = _MIN_RESTART_FRACTION * usage.measure_usage(ctx, disk).total_bytes
    seen_names = set()
    for (pid, name), size_bytes in deleted_bytes_by_process.most_common(5):
        if size_bytes < min_bytes:
            break
        service = find_service_by_pid(ctx, pid)
        if (owner_name := service.name if service else name) in seen_names:
            continue
        seen_names.add(owner_name)
        if service is None:
            usage_text = f"holds {Size(size_bytes)} of deleted files"
            yield NoAction(f"{name} (pid {pid}) {usage_text}, and is not a configured service")
        else:
            yield plan_restart(ctx, service, RestartCause.DELETED_FILE, mount=disk)
