"""Fills a disk past its threshold."""

from pathlib import Path

from autoops.host.mounts import get_mount_point
from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.disks import usage
from autoops.tools.faults import canary, limits
from autoops.tools.faults.base import CanaryDiskFault, DrillSkippedError, Fault, FaultSpec
from autoops.tools.faults.sandbox import FILL_BYTES

_FILE_COUNT = 8


class FillDiskCanaryFault(CanaryDiskFault):
    def get_spec(self) -> FaultSpec:
        return self.build_disk_spec("disk_full", "free-disk-space")

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        for index in range(_FILE_COUNT):
            self.sandbox.write_file(
                self.spool_directory / f"build-{index}.tmp", size_bytes=FILL_BYTES // _FILE_COUNT
            )
        return (ExpectedEvidence("the directory", "folders", str(self.spool_directory)),)


class FillDiskHostFault(Fault):
    """Fills the filesystem of autoops's home, because a drill writes nowhere else."""

    def get_spec(self) -> FaultSpec:
        self._compute_fill_bytes()
        min_duration_s = limits.get_min_duration_s(self.ctx.config.thresholds.disk, "disk")
        expected = ExpectedResponse(
            "health", str(self._get_mount_point()), "disk_full", ("escalate",)
        )
        # A `[[disk]]` directory that contains the home fills too, and must not be cleaned either.
        enclosing_subjects = [
            ("health", str(disk.path))
            for disk in self.ctx.config.disks
            if disk.is_directory and self.sandbox.directory.is_relative_to(disk.path)
        ]
        return FaultSpec(expected, tuple(enclosing_subjects), min_duration_s=min_duration_s)

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        fill_path = self.sandbox.directory / "ballast"
        self.sandbox.send_command(canary.HoldFile(fill_path, self._compute_fill_bytes()), "filler")
        self.sandbox.start_process("filler")
        return (ExpectedEvidence("the largest directories", "folders"),)

    def _get_mount_point(self) -> Path:
        return get_mount_point(self.ctx.home.data_dir)

    def _compute_fill_bytes(self) -> int:
        config, mount = self.ctx.config, self._get_mount_point()
        if any(disk.ignore and disk.path == mount for disk in config.disks):
            raise DrillSkippedError(f"{mount}, which contains autoops's home, has ignore = true")
        disk_usage = usage.measure_usage(self.ctx, mount)
        levels, _ = usage.get_levels(config, mount)
        usable_bytes = disk_usage.used_bytes + disk_usage.free_bytes
        return limits.compute_load_bytes(
            "disk", disk_usage.used_bytes, usable_bytes, levels, config.drills
        )
