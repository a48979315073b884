"""Backup, unchanged backup and restore of a real tree, compared with restic, on a warm cache.

Both run with their defaults. restic encrypts and deduplicates, which an archive does not; autoops
reads each archive back from the disk, and re-reads it in the unchanged run, which restic does not.
The weekly restore test is not measured.
"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measurement import (
    AUTOOPS_COMMAND,
    ResourceUsage,
    ResultRow,
    format_results,
    measure_command,
    warm_page_cache,
)

TREE_BYTES = 700_000_000
RUN_COUNT = 3
TARGET_RATIOS = {"first backup": 2, "unchanged backup": 4, "restore": 1.5}


def measure(scale: int = 1) -> list[ResultRow]:
    autoops_results, restic_results = [], []
    with tempfile.TemporaryDirectory() as temporary_directory:
        tree = Path(temporary_directory, "tree")
        file_count, size_bytes = _copy_system_files(tree, TREE_BYTES * scale)
        # Nothing is deleted until the end: ext4 is slow to create files just after a mass deletion.
        for _ in range(max(1, RUN_COUNT // scale)):
            for measure_tool, results in (
                (_measure_autoops, autoops_results),
                (_measure_restic, restic_results),
            ):
                results.append(measure_tool(tree, Path(tempfile.mkdtemp(dir=temporary_directory))))
    peer = " ".join(subprocess.check_output(["restic", "version"], text=True).split()[:2])
    rows = []
    for step, (operation, wall_target_ratio) in enumerate(TARGET_RATIOS.items()):
        for label, field, target_ratio in (
            ("", "wall_s", wall_target_ratio),
            (", CPU", "cpu_s", None),
        ):
            autoops_value, restic_value = (
                statistics.median(getattr(run[step], field) for run in results)
                for results in (autoops_results, restic_results)
            )
            title = (
                f"{operation.capitalize()}, {size_bytes // 10**6} MB in {file_count:,} files{label}"
            )
            rows.append(ResultRow(title, "s", autoops_value, peer, restic_value, target_ratio))
    peaks_mib = [
        max(step.peak_mib for step in results[0]) for results in (autoops_results, restic_results)
    ]
    return [
        *rows,
        ResultRow("Backup and restore, peak memory", "MiB", peaks_mib[0], peer, peaks_mib[1]),
    ]


def _measure_autoops(tree: Path, directory: Path) -> list[ResourceUsage]:
    (directory / "stored").mkdir()
    job_toml = f'name = "tree"\nsources = [{json.dumps(str(tree))}]\ndestination = "stored"\n'
    (directory / "autoops.toml").write_text(f"[[backup]]\n{job_toml}")
    autoops = [*AUTOOPS_COMMAND, "--home", directory]
    backup = [*autoops, "backup", "tree"]
    restore = [*autoops, "restore", "tree", "--to", directory / "out"]
    return _measure_commands([backup, backup, restore], None, tree, directory)


def _measure_restic(tree: Path, directory: Path) -> list[ResourceUsage]:
    env = {**os.environ, "RESTIC_PASSWORD": "benchmark"}
    restic = ["restic", "--repo", directory / "stored", "--cache-dir", directory / "cache"]
    measure_command([*restic, "init"], env=env)
    backup = [*restic, "backup", tree]
    restore = [*restic, "restore", "latest", "--target", directory / "out"]
    return _measure_commands([backup, backup, restore], env, tree, directory)


def _measure_commands(
    commands: list[list], env: dict[str, str] | None, *warm_directories: Path
) -> list[ResourceUsage]:
    usages = []
    for command in commands:
        for directory in warm_directories:
            warm_page_cache(_walk_readable_files(directory))
        os.sync()  # so that an fsync in this command does not flush earlier writes
        usages.append(measure_command(command, env=env))
    return usages


def _copy_system_files(tree: Path, target_bytes: int) -> tuple[int, int]:
    """Copy files from /usr to `tree`, repeatedly if necessary. Return their count and size."""
    file_count = size_bytes = copy_count = 0
    while True:
        copy_count += 1
        for root in ("/usr/include", "/usr/share", "/usr/bin", "/usr/lib"):
            limit_bytes = min(target_bytes, size_bytes + target_bytes // 3)
            for path in _walk_readable_files(root):
                if size_bytes >= limit_bytes:
                    break
                if size_bytes + path.stat().st_size > 1.05 * target_bytes:
                    continue  # one huge last file would make the tree a third larger
                target = tree / str(copy_count) / path.relative_to("/usr")
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, target)
                file_count, size_bytes = file_count + 1, size_bytes + target.stat().st_size
        if size_bytes >= target_bytes:
            return file_count, size_bytes


def _walk_readable_files(root: str | Path):
    for directory, subdirectories, names in os.walk(root):
        subdirectories.sort()
        for path in (Path(directory, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink() and os.access(path, os.R_OK):
                yield path


if __name__ == "__main__":
    print(format_results(measure()))
