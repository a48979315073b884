"""Safety limits for faults in scope `host`."""

from typing import Literal

from autoops.config.base import ThresholdLevels
from autoops.config.drills import DrillsConfig
from autoops.tools.faults.base import DrillSkippedError
from autoops.units import MINUTE, Duration, Percent, Size

MAX_LOAD_DURATION = Duration(10 * MINUTE)
MIN_FREE_PERCENT = Percent(10)
MIN_FREE_SIZE = Size(256_000_000)
"""A drill leaves at least this much free, and at least `MIN_FREE_PERCENT`."""
_OVERSHOOT_FRACTION = 0.01
_MAX_OVERSHOOT_BYTES = 200_000_000
"""A drill exceeds the threshold by a margin, in case other processes free space meanwhile."""


def get_min_duration_s(levels: ThresholdLevels, name: str) -> float:
    if levels.hold > MAX_LOAD_DURATION:
        raise DrillSkippedError(
            f"thresholds.{name} has a minimum duration of {levels.hold},"
            f" and a drill's load lasts at most {MAX_LOAD_DURATION}"
        )
    return levels.hold


def compute_load_bytes(
    resource: Literal["memory", "disk"],
    used_bytes: int,
    total_bytes: int,
    levels: ThresholdLevels,
    drills: DrillsConfig,
) -> int:
    """Return the bytes that just exceed the lower threshold, or raise `DrillSkippedError`."""
    level = min(levels.warning, levels.critical)
    if used_bytes >= total_bytes * level / 100:
        raise DrillSkippedError(f"{resource} usage is already past {level}")
    target_bytes = total_bytes * level / 100 + min(
        total_bytes * _OVERSHOOT_FRACTION, _MAX_OVERSHOOT_BYTES
    )
    size = Size(target_bytes - used_bytes)
    min_free = Size(max(MIN_FREE_SIZE, total_bytes * MIN_FREE_PERCENT / 100))
    max_size = drills.max_memory if resource == "memory" else drills.max_disk
    if total_bytes - target_bytes < min_free:
        raise DrillSkippedError(
            f"reaching {level} would leave less than {min_free} of {resource} free"
        )
    if size > max_size:
        raise DrillSkippedError(
            f"reaching {level} takes {size}, and drills.max_{resource} is {max_size}"
        )
    return size
