"""Deleting 200,000 old files, compared with `systemd-tmpfiles --clean`.

Unlike that peer, autoops opens each file to check that it is not in use, and logs its path.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.measurement import (
    AUTOOPS_COMMAND,
    ResourceUsage,
    ResultRow,
    format_results,
    get_median,
    measure_command,
)

FILE_COUNT = 200_000
FILES_PER_DIRECTORY = 1_000
PEER = "systemd-tmpfiles"


def measure(scale: int = 1, file_count: int = FILE_COUNT, run_count: int = 3) -> list[ResultRow]:
    file_count *= scale
    with tempfile.TemporaryDirectory() as temporary_directory:
        home, cleanup_directory, rule_file = (
            Path(temporary_directory, name) for name in ("home", "cache", "cache.conf")
        )
        home.mkdir()
        (home / "autoops.toml").write_text(
            f"[[cleanup]]\npath = '{cleanup_directory}'\nolder_than = '1s'\n"
        )
        rule_file.write_text(f"e {cleanup_directory} - - - 1s\n")
        commands = {"autoops": [*AUTOOPS_COMMAND, "--home", home, "cleanup"]}
        if shutil.which(PEER):
            commands[PEER] = [PEER, "--clean", rule_file]
        usages = {name: [] for name in commands}
        for _ in range(max(1, run_count // scale)):
            for name, command in commands.items():
                usages[name].append(_measure_cleanup(command, cleanup_directory, file_count))

    return [
        ResultRow(
            f"Clean {file_count:,} files, {label}",
            "s",
            get_median(usages["autoops"], field),
            PEER,
            get_median(usages.get(PEER, []), field),
        )
        for label, field in (("wall time", "wall_s"), ("CPU time", "cpu_s"))
    ]


def _measure_cleanup(
    command: list[str | Path], cleanup_directory: Path, file_count: int
) -> ResourceUsage:
    for index in range(file_count):
        directory = cleanup_directory / f"job-{index // FILES_PER_DIRECTORY}"
        if index % FILES_PER_DIRECTORY == 0:
            directory.mkdir(parents=True)
        (directory / f"{index}.tmp").write_bytes(b"x" * 100)
    os.sync()  # old files are on the disk, which makes them slower to delete
    time.sleep(1.5)
    usage = measure_command(command)
    if remaining_names := os.listdir(cleanup_directory):
        raise RuntimeError(f"{command[0]} left {len(remaining_names)} directories")
    return usage


if __name__ == "__main__":
    print(format_results(measure()))
