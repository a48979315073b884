"""Transient systemd scopes, for processes that must outlive autoops."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from autoops.errors import HostError
from autoops.host.linux import process_tree
from autoops.host.linux.bus import acquire_bus
from autoops.host.linux.paths import has_systemd
from autoops.host.process_identity import ProcessIdentity

assert sys.platform == "linux"


def detach_process(leader: ProcessIdentity, name: str) -> str:
    """Move `leader` out of autoops's unit, whose processes systemd kills when autoops stops.

    Return the cgroup of the new scope, or "" if no scope could be created.
    """
    with suppress(OSError):  # do not inherit autoops's protection from the OOM killer
        Path(f"/proc/{leader.pid}/oom_score_adj").write_text("0")
    if not has_systemd():
        return ""
    properties = [
        ("Description", ("s", f"{name}, started by autoops")),
        ("PIDs", ("au", [leader.pid])),
        ("CollectMode", ("s", "inactive-or-failed")),
    ]
    unit = f"autoops-{leader.pid}-{leader.start_ticks}.scope"
    uid = os.geteuid()
    # An ordinary user may have no systemd instance. The process then has only its own session.
    with suppress(HostError), acquire_bus(f"/run/user/{uid}/bus") if uid else acquire_bus() as bus:
        bus.run_job(5, "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", properties, [])
    return get_own_scope(leader.pid)


def get_own_scope(pid: int) -> str:
    cgroup = process_tree.get_cgroup(pid)
    return cgroup if cgroup.rpartition("/")[2].startswith(f"autoops-{pid}-") else ""
