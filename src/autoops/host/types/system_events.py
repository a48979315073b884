"""Records of shutdowns and of out-of-memory (OOM) kills."""

import msgspec

from autoops.model import FrozenStruct


class ShutdownRecord(FrozenStruct, frozen=True):
    is_clean: bool
    cause: str = ""
    """Empty if nothing was recorded, as after a power loss."""
    last_entry_at: float | None = None
    """The wall-clock time of the boot's last log entry."""
    last_lines: tuple[str, ...] = ()
    pstore_lines: tuple[str, ...] = ()


class OomKill(FrozenStruct, frozen=True):
    timestamp: float = msgspec.field(name="at")
    killer: str = "the OOM killer"
    process_name: str = msgspec.field(default="", name="process")
    pid: int | None = None
    unit: str = ""
    memory_bytes: int | None = None
    """The resident memory of the killed process."""
    limited_cgroup: str = ""
    """The cgroup that reached its limit. Empty if the whole machine ran out, or if unknown."""
