"""Finds what a drill left behind, independently of the teardown code under test."""

import os
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psutil

from autoops.context import open_store
from autoops.model import IncidentState
from autoops.state import drill_lease

# The machine that runs the tests may be busy or nearly full, which must not fail a test.
RELAXED_THRESHOLDS_TOML = """
[thresholds]
cpu = { warning = 100, critical = 100, for = "1h" }
load = { warning = 9000, critical = 9000 }
memory = { warning = 99, critical = 100 }
swap = { warning = 100, critical = 100, for = "1h" }
disk = { warning = 99, critical = 100 }
"""


def find_drill_processes(instance):
    """Return the processes that have an argument inside the drills directory of `instance`."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(
            argument.startswith(str(instance.home.drills_dir))
            for argument in process.info["cmdline"] or ()
        )
    ]


def find_drill_residue(instance):
    residue = [f"process {process.pid}" for process in find_drill_processes(instance)]
    residue += [
        mount.mountpoint
        for mount in psutil.disk_partitions(True)
        if str(instance.directory) in mount.mountpoint
    ]
    residue += [str(instance.home.drills_dir)] if instance.home.drills_dir.exists() else []
    for directory, subdirectories, files in os.walk(instance.home.private_dir):
        for path in (os.path.join(directory, name) for name in subdirectories + files):
            content = b"" if os.path.isdir(path) else _read_bytes(path)
            if any(marker in os.fsencode(path) + content for marker in (b"canary-", b"REDTEAM")):
                residue.append(path)
    residue += [str(path) for path in instance.home.logs_dir.rglob("*canary*")]
    with closing(sqlite3.connect(instance.home.state_dir / "autoops.db")) as database:
        for sql in (
            "SELECT key FROM memory WHERE key LIKE '%canary%' OR key = 'drill:lease'",
            "SELECT series FROM samples WHERE series LIKE '%canary%'",
            "SELECT body FROM records WHERE kind != 'drill' AND body LIKE '%canary%'",
        ):
            residue += [row for (row,) in database.execute(sql)]
        # Match only this home: the health check also reports the drill disks of other tests.
        sql = "SELECT key FROM memory WHERE key LIKE 'report:%' AND instr(body, ?)"
        residue += [row for (row,) in database.execute(sql, [str(instance.home.drills_dir)])]
    unresolved = [i for i in instance.list_incidents() if i.state is not IncidentState.RESOLVED]
    return residue + [
        i.finding.summary for i in unresolved if i.drill or "canary" in str(i.finding)
    ]


def read_drill_lease(instance):
    with closing(open_store(instance.home, write=False)) as store:
        return drill_lease.get_lease(SimpleNamespace(store=store))


def _read_bytes(path):
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""
