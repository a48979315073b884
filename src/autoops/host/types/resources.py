"""Usage figures for CPU, memory and file descriptors."""

from autoops.model import FrozenStruct


class CpuTimes(FrozenStruct, frozen=True):
    """Seconds since boot, summed over the cores."""

    busy_s: float
    total_s: float


class MemoryUsage(FrozenStruct, frozen=True):
    used_bytes: int
    """Excludes memory that the system can reclaim, such as cached files."""
    total_bytes: int
    scope: str = "host"
    """`host`, or the cgroup whose limit is `total_bytes`, such as `cgroup /docker/4f2a`."""

    @property
    def percent(self) -> float:
        return 100 * self.used_bytes / (self.total_bytes or 1)


class DescriptorUsage(FrozenStruct, frozen=True):
    open_count: int
    limit: int

    @property
    def is_high(self) -> bool:
        return self.open_count >= 0.8 * self.limit
