"""Detection with 200 services, 200 logs and 250,000 watched files, compared with one of each."""

import os
import random
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from autoops.context import open_store
from autoops.home import Home
from autoops.state import latest_reports
from benchmarks import watchers
from benchmarks.measurement import AUTOOPS_COMMAND, ResultRow, format_results, measure_command
from benchmarks.watchers import DummyServices, append_text, measure_latency_ms
from tests.support.polling import wait_until

SERVICE_COUNT = LOG_COUNT = 200
FILE_COUNT = 250_000
FILES_PER_DIRECTORY = 50
IDLE_DURATION_S = 15
TRIAL_COUNT = 9
_BASELINE_LABEL = "with one of each"


def measure(_scale: int = 1) -> list[ResultRow]:
    """Ignore `_scale`: the configuration is already large."""
    return watchers.measure_in_host("benchmarks.scale") or measure_locally()


def measure_locally() -> list[ResultRow]:
    small_latencies_ms, small_usage = _measure_workload(1, 1, 1)
    large_latencies_ms, large_usage = _measure_workload(SERVICE_COUNT, LOG_COUNT, FILE_COUNT)
    size_label = f"{SERVICE_COUNT} services, {LOG_COUNT} logs, {FILE_COUNT:,} files"
    return [
        *(
            ResultRow(
                f"{size_label}: {label}",
                "ms",
                large_latencies_ms[label],
                _BASELINE_LABEL,
                small_latencies_ms[label],
                1 / 2,
            )
            for label in large_latencies_ms
        ),
        *(
            ResultRow(
                f"{size_label}: {label}", unit, value, _BASELINE_LABEL, small_usage[label, unit]
            )
            for (label, unit), value in large_usage.items()
        ),
    ]


def _measure_workload(service_count: int, log_count: int, file_count: int) -> tuple[dict, dict]:
    """Return the latencies by label, and the resource use by label and unit."""
    with (
        TemporaryDirectory(dir=watchers.DISK_TEMP_DIRECTORY) as home,
        TemporaryDirectory() as directory,
    ):
        return _measure_daemon(Path(home), Path(directory), service_count, log_count, file_count)


def _measure_daemon(
    home: Path, directory: Path, service_count: int, log_count: int, file_count: int
) -> tuple[dict, dict]:
    tree = directory / "tree"
    log_files = _create_files([directory / f"logs/{n}.log" for n in range(log_count)])
    watched_files = _create_files(
        [tree / f"{n // 5000}/{n // FILES_PER_DIRECTORY}/{n}.conf" for n in range(file_count)]
    )
    names = [f"bench-{index}" for index in range(service_count)]
    with closing(DummyServices(directory)) as services:
        (home / "autoops.toml").write_text(
            "".join(map(services.format_service_toml, names))
            + "".join(f"[[log]]\npath = '{p}'\nlimit = 1\nwindow = '100ms'\n" for p in log_files)
            + f"[[watch]]\npath = '{tree}'\n"
        )
        started_at = time.perf_counter()
        with watchers.start_daemon(home) as daemon:
            services.wait_for_starts(service_count)
            _wait_for_baseline(home)
            usage = {("first start, with the baseline", "s"): time.perf_counter() - started_at}
            # Run the scheduled cycles now, so that none is due during the trials.
            for cycle in watchers.SCHEDULED_CYCLES:
                measure_command(
                    [*AUTOOPS_COMMAND, "--home", home, "cycle", cycle], exit_codes=(0, 1)
                )
            time.sleep(3)
            [idle_cpu_ms] = watchers.measure_idle_cpu_ms_per_minute([daemon], IDLE_DURATION_S)
            usage["idle CPU", "ms/min"] = idle_cpu_ms

            def measure_detection_ms(
                subjects: list, inject_fault, revert_fault=lambda _: None, subject_pattern=None
            ) -> float:
                selected_subjects = random.choices(subjects, k=TRIAL_COUNT)

                def wait_for_event(event: str, trial: int) -> float:
                    return daemon.output.wait_for_line(
                        rf"{event}: .*{subject_pattern or selected_subjects[trial]}\b"
                    )[0]

                return measure_latency_ms(
                    lambda trial: inject_fault(selected_subjects[trial]),
                    lambda trial: wait_for_event("opened", trial),
                    lambda trial: (
                        revert_fault(selected_subjects[trial]),
                        wait_for_event("resolved", trial),
                    ),
                    TRIAL_COUNT,
                )

            latencies_ms = {
                "crash detected": measure_detection_ms(
                    names, services.kill, lambda _: services.wait_for_starts()
                ),
                "error line detected": measure_detection_ms(
                    log_files, lambda log: append_text(log, "ERROR trial\n")
                ),
                "file change detected": measure_detection_ms(
                    watched_files,
                    lambda file: append_text(file, "x"),
                    lambda f: os.truncate(f, 2),
                    tree,
                ),
            }
            usage["memory", "MiB"] = daemon.get_rss_mib()
    return latencies_ms, usage


def _create_files(files: list[Path]) -> list[Path]:
    for directory in {file.parent for file in files}:
        directory.mkdir(parents=True)
    for file in files:
        file.write_bytes(b"1\n")
    os.sync()
    return files


def _wait_for_baseline(home: Path) -> None:
    with closing(open_store(Home.from_directory(home), write=False)) as store:
        wait_until(
            lambda: not latest_reports.read_all(store)["files"].report.pending, watchers.TIMEOUT_S
        )


if __name__ == "__main__":
    print(format_results(measure()))
