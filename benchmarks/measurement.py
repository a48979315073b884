"""Result rows, command timing and Markdown output for all benchmarks."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

AUTOOPS_COMMAND = (sys.executable, "-m", "autoops")


@dataclass(frozen=True)
class ResultRow:
    """One measured value. Lower is better."""

    label: str
    unit: str
    value: float
    peer: str = ""
    peer_value: float | None = None
    target_ratio: float | None = None
    """The minimum `peer_value / value`: 10 is ten times better, 1/15 is at most 15 times worse."""
    max_value: float | None = None
    """The target as an upper limit for `value`."""

    @property
    def is_target_met(self) -> bool | None:
        if self.max_value is not None:
            return self.value <= self.max_value
        if self.target_ratio is not None and self.peer_value is not None:
            return self.peer_value >= self.target_ratio * self.value
        return None


@dataclass(frozen=True)
class ResourceUsage:
    wall_s: float
    cpu_s: float
    peak_mib: float


def measure_command(
    command: Sequence[str | Path], *, exit_codes: Sequence[int] = (0,), **options
) -> ResourceUsage:
    """Run `command` once. The CPU time includes the child processes that it waited for."""
    with tempfile.TemporaryFile() as output:
        started_at = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_at
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in exit_codes:
            output.seek(0)
            raise RuntimeError(f"{command} exited {process.returncode}: {output.read()[-2000:]!r}")
    return ResourceUsage(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def warm_page_cache(files: Iterable[Path]) -> None:
    """Read `files` into the page cache, which some machines empty within a minute."""
    for path in files:
        with path.open("rb") as file:  # in chunks: a child inherits the peak memory value
            while file.read(65536):
                pass


def measure_median(measure: Callable[[], float], run_count: int = 3) -> float:
    return statistics.median(measure() for _ in range(run_count))


def get_median(usages: Sequence[ResourceUsage], field: str) -> float | None:
    """Return the median of the attribute `field` in `usages`, or None if `usages` is empty."""
    return statistics.median(getattr(usage, field) for usage in usages) if usages else None


def format_results(rows: Iterable[ResultRow]) -> str:
    lines = ["| Work | autoops | Peer | Ratio | Target |", "|---|---|---|---|---|"]
    for row in rows:
        peer = ratio = target = ""
        if row.peer_value is not None:
            peer = f"{row.peer}: {_format_quantity(row.peer_value, row.unit)}"
            ratio = _format_ratio(row.peer_value / row.value) if row.value else ""
        if row.is_target_met is not None:
            target_text = (
                _format_ratio(row.target_ratio)
                if row.target_ratio
                else f"at most {_format_quantity(row.max_value, row.unit)}"
            )
            target = f"{target_text}: {'met' if row.is_target_met else '**missed**'}"
        value = _format_quantity(row.value, row.unit)
        lines.append(f"| {row.label} | {value} | {peer} | {ratio} | {target} |")
    return "\n".join(lines)


def _format_quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _format_ratio(ratio: float) -> str:
    return f"{ratio:.1f}x better" if ratio >= 1 else f"{1 / ratio:.1f}x as much"
