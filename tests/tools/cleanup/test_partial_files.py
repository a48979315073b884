import subprocess
import sys

import pytest

from autoops.skills.daily_ops import retention
from autoops.skills.daily_ops.cleanup import run_cleanup
from autoops.units import DAY

KILLED_WRITER_SCRIPT = """
import os, sys
from contextlib import ExitStack
from pathlib import Path
from autoops.host import atomic_write
from autoops.host import trees
stack = ExitStack()
for directory in map(Path, sys.argv[1:]):
    directory.mkdir(parents=True, exist_ok=True)
    stack.enter_context(atomic_write.open_replacement(directory / "a"))
    root = stack.enter_context(trees.open_root(trees.resolve_trusted_path(directory)))
    stack.enter_context(root.open_replacement("b", 0o600, None))
os._exit(9)
"""


def create_partial_files(*directories):
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, *directories]).returncode == 9
    )
    partial_files = [path for directory in directories for path in directory.glob(".*.partial")]
    assert len(partial_files) >= len(directories)
    return partial_files


def test_retention_removes_only_own_abandoned_partial_files(instance, clock, tmp_path):
    home, textfile = instance.home, tmp_path / "collector/autoops.prom"
    ctx = instance.open_context(f"[metrics]\ntextfile = '{textfile}'", clock=clock)
    directories = (
        home.config_dir,
        home.fragments_dir,
        home.logs_dir / "services",
        home.reports_dir,
    )
    own_files = create_partial_files(*directories, textfile.parent)
    foreign_files = [
        *create_partial_files(home.config_dir / "notes"),
        home.reports_dir / ".download.partial",
    ]
    foreign_files[-1].touch()
    run_cleanup(ctx)
    clock.sleep(3 * DAY)
    run_cleanup(instance.open_context(write=False, clock=clock))
    assert all(path.exists() for path in own_files)
    retention.enforce_retention_if_overdue(ctx)
    assert [path for path in own_files + foreign_files if path.exists()] == foreign_files
    assert all(directory.is_dir() for directory in directories)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"compress_after": "1d"},
        {"compress_after": "1d", "larger_than": "1MB"},
        {"compress_after": "1d", "max_size": "1GB"},
        {"compress_after": "1d", "exclude": ".*"},
    ],
)
def test_cleanup_removes_abandoned_partial_file_regardless_of_rule(cleanup, keys):
    cleanup.create_file(".download.partial")
    cleanup.create_file(".a123456789.partial", age_days=0)
    for partial_file in create_partial_files(cleanup.root / "app"):
        cleanup.set_age(partial_file, age_days=0.1)
    cleanup.create_file("app/today.log", age_days=0)
    run_cleanup(cleanup.create_context(cleanup.build_rule(pattern="*.log", **keys)))
    assert cleanup.list_remaining() == {
        ".download.partial",
        ".a123456789.partial",
        "app",
        "app/today.log",
    }
