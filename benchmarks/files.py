"""File integrity compared with AIDE, on 25,000 files totalling about 500 MB, in a warm cache.

An ordinary check reads only the files whose inode, size, mtime or ctime changed, whereas AIDE
hashes all files. For the last row, every file is touched first, so that autoops also hashes all.
"""

import os
import random
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.measurement import (
    AUTOOPS_COMMAND,
    ResultRow,
    format_results,
    measure_command,
    measure_median,
    warm_page_cache,
)

FILE_COUNT = 25_000
MEAN_FILE_BYTES = 20_000
DISABLED_CHECKS = '["health", "services", "logs", "network"]'


def measure(scale: int = 1) -> list[ResultRow]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        tree, home, aide_config = directory / "tree", directory / "home", directory / "aide.conf"
        files = _generate_files(tree, FILE_COUNT * scale)
        home.mkdir()
        (home / "autoops.toml").write_text(
            f'[checks]\ndisabled = {DISABLED_CHECKS}\n[[watch]]\npath = "{tree}"\n'
        )
        aide_config.write_text(
            f"database_in=file:{directory}/aide.db\ndatabase_out=file:{directory}/aide.new\n"
            f"num_workers=2\n{tree} ftype+p+u+g+l+sha256\n"
        )

        def time_autoops(*arguments: str | Path) -> float:
            warm_page_cache(files)
            return measure_command([*AUTOOPS_COMMAND, "--home", home, *arguments]).wall_s

        def time_aide(mode: str) -> float:
            warm_page_cache(files)
            return measure_command(["aide", "--config", aide_config, mode]).wall_s

        def time_baseline() -> float:
            shutil.rmtree(home / "state", ignore_errors=True)
            return time_autoops("accept", tree)

        baseline_s = measure_median(time_baseline)
        unchanged_s = measure_median(lambda: time_autoops("check"))
        for file in files:
            os.utime(file)
        # `check` saves nothing, so each run hashes every file.
        rehashed_s = measure_median(lambda: time_autoops("check"))
        aide_baseline_s = aide_check_s = None
        if shutil.which("aide"):
            aide_baseline_s = measure_median(lambda: time_aide("--init"))
            (directory / "aide.new").rename(directory / "aide.db")
            aide_check_s = measure_median(lambda: time_aide("--check"))
    size_label = f"{len(files):,} files"
    return [
        ResultRow(
            f"File baseline, {size_label}", "s", baseline_s, "AIDE", aide_baseline_s, target_ratio=2
        ),
        ResultRow(
            f"File check, {size_label}, none hashed (same ctime)",
            "s",
            unchanged_s,
            "AIDE",
            aide_check_s,
            8,
        ),
        ResultRow(f"File check, {size_label}, all hashed", "s", rehashed_s, "AIDE", aide_check_s),
    ]


def _generate_files(tree: Path, file_count: int) -> list[Path]:
    """Create mostly small files and a few large ones, 25 in each directory."""
    rng, files = random.Random(1), []
    for index in range(file_count):
        file = tree / f"{index // 1000}/{index // 25 % 40}/{index}.dat"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(rng.randbytes(int(MEAN_FILE_BYTES * rng.lognormvariate(-1.125, 1.5))))
        files.append(file)
    os.sync()
    time.sleep(0.1)
    return files


if __name__ == "__main__":
    print(format_results(measure()))
