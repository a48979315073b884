"""Run the benchmarks and print the results as Markdown.

python -m benchmarks                  all of them
python -m benchmarks logs --scale 10  one, at ten times the usual size
"""

import argparse
import compileall
import multiprocessing
import os
import platform
import shutil
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import psutil

import autoops
from benchmarks.measurement import format_results
from tests.hosts import base, engines, linux
from tests.support.container_engine import NO_ENGINE_ENVIRONMENT


def _get_skip_reason(*programs: str, needs_host: bool = False) -> str:
    """Return why a benchmark with these requirements cannot run here, or "" if it can."""
    if missing := [program for program in programs if not shutil.which(program)]:
        return f"it needs {' and '.join(missing)}"
    return base.get_unavailable_reason(*linux.REQUIRED_TOOLS) if needs_host else ""


# Each module's title, and the reason to skip it.
BENCHMARKS = {
    "daemon": (
        "Detection, restart and idle cost",
        _get_skip_reason(needs_host=True) and _get_skip_reason("monit"),
    ),
    "scale": ("A large configuration", ""),
    "containers": ("Containers", base.get_unavailable_reason(*engines.REQUIRED_TOOLS)),
    "commands": ("Commands", ""),
    "logs": ("Log scan", ""),
    "files": ("File integrity", ""),
    "backups": ("Backups", _get_skip_reason("restic")),
    "cleanup": ("Cleanup", ""),
    "web": ("Dashboard", ""),
    "fleet": ("Metrics", ""),
    "claude": ("Claude and MCP", ""),
    "faults": ("Faults, compared with Monit", _get_skip_reason(needs_host=True)),
    "reference": ("The reference server, compared with Monit", _get_skip_reason(needs_host=True)),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--scale", type=int, default=1, help="multiplier for the size of the data")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    if arguments.scale < 1:
        parser.error("--scale must be 1 or more")
    if sys.platform != "linux":
        parser.error("the benchmarks and their peers need Linux")
    os.environ.update(NO_ENGINE_ENVIRONMENT)
    compileall.compile_dir(Path(autoops.__file__).parent, quiet=2)  # as an installer does
    print(_describe_machine(), flush=True)
    return max(_run_benchmark(name, arguments.scale) for name in arguments.names or BENCHMARKS)


def _run_benchmark(name: str, scale: int) -> int:
    """Run one benchmark and return the exit code: 1 if it raised. A missed target returns 0."""
    title, skip_reason = BENCHMARKS[name]
    print(f"\n### {title}\n", flush=True)
    if skip_reason:
        print(f"Skipped: {skip_reason}.")
        return 0
    started_at = time.monotonic()
    try:
        # In a new process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows = pool.submit(import_module(f"benchmarks.{name}").measure, scale).result()
    except Exception:  # noqa: BLE001 - the other benchmarks still run
        traceback.print_exc()
        print("Failed, for the reason on standard error.")
        return 1
    print(format_results(rows), flush=True)
    print(f"{name} took {time.monotonic() - started_at:.0f} s", file=sys.stderr)
    return 0


def _describe_machine() -> str:
    cpu_fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = next((v.strip() for key, _, v in cpu_fields if "model name" in key), platform.machine())
    return (
        f"autoops {autoops.__version__} on {len(os.sched_getaffinity(0))} cores ({cpu}),"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB,"
        f" {platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()},"
        f" Python {platform.python_version()}. Load at the start: {os.getloadavg()[0]:.1f}."
    )


if __name__ == "__main__":
    sys.exit(main())
