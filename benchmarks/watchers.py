"""Runs autoops and Monit as daemons, and measures both from outside in the same way."""

import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue

import psutil

from autoops.context import open_store
from autoops.home import Home
from autoops.state import heartbeat
from benchmarks.measurement import AUTOOPS_COMMAND, ResultRow
from tests.support.polling import wait_until
lazy from tests.hosts import base, fixtures, linux

DISK_TEMP_DIRECTORY = "/var/tmp"
"""/tmp may be a tmpfs, where the fsync before each repair would take no time."""
SCHEDULED_CYCLES = ("daily-ops", "infra")
"""The cycles that the daemon runs in a child process by default."""
TRIAL_COUNT = 11
TIMEOUT_S = 240.0
_MIN_TRIAL_GAP_S = 0.3
_POLL_PERIOD_S = 1.0


class LineReader:
    """Reads lines from a pipe, and records when each arrived."""

    def __init__(self, pipe) -> None:
        self._lines: SimpleQueue[tuple[float, str]] = SimpleQueue()
        threading.Thread(target=self._read_lines, args=(pipe,), daemon=True).start()

    def wait_for_line(self, pattern: str) -> tuple[float, str]:
        skipped_lines, deadline = [], time.perf_counter() + TIMEOUT_S / 4
        with suppress(Empty):
            while True:
                at, line = self._lines.get(timeout=max(0, deadline - time.perf_counter()))
                if re.search(pattern, line):
                    return at, line
                skipped_lines.append(line)
        raise TimeoutError(f"no line matches {pattern!r} in:\n{''.join(skipped_lines[-20:])}")

    def _read_lines(self, pipe) -> None:
        for line in pipe:
            self._lines.put((time.perf_counter(), line))


class DummyServices:
    """Services that report each start through a named pipe and then sleep."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.pids = directory, {}
        self.script, pipe = directory / "serve", directory / "starts"
        self.script.write_text(
            f'#!/bin/sh\necho $$ >{directory}/$1.pid\necho "$1 $$" >{pipe}\nexec sleep 3600\n'
        )
        self.script.chmod(0o755)
        os.mkfifo(pipe)
        self._start_reader = LineReader(open(os.open(pipe, os.O_RDWR)))  # noqa: SIM115

    def wait_for_starts(self, start_count: int = 1) -> float:
        for _ in range(start_count):
            at, line = self._start_reader.wait_for_line("")
            name, pid = line.split()
            self.pids[name] = int(pid)
        return at

    def kill(self, name: str) -> None:
        os.kill(self.pids.pop(name), signal.SIGKILL)

    def format_service_toml(self, name: str, *, is_unit: bool = False) -> str:
        """Return a `[[service]]` table whose `stable_for` and budget allow rapid trials."""
        command = "" if is_unit else f"command = {json.dumps([str(self.script), name])}\n"
        return f'[[service]]\nname = "{name}"\n{command}stable_for = "100ms"\nmax_restarts = 99\n'

    def close(self) -> None:
        for name in list(self.pids):
            with suppress(ProcessLookupError):
                self.kill(name)


class WatcherProcess:
    def __init__(self, command: Sequence[str | Path]) -> None:
        self._child = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.process = psutil.Process(self._child.pid)
        self.output = LineReader(self._child.stdout)

    def get_cpu_ms(self) -> float:
        """Return the CPU time of the watcher, its helper processes and its exited children."""
        return 1000 * sum(sum(process.cpu_times()[:4]) for process in self._list_process_tree())

    def get_rss_mib(self) -> float:
        return sum(process.memory_info().rss for process in self._list_process_tree()) / 2**20

    def close(self) -> None:
        self._child.terminate()
        self._child.wait()

    def _list_process_tree(self) -> list[psutil.Process]:
        children = self.process.children(recursive=True)
        return [self.process, *(child for child in children if child.name() != "sleep")]


@contextmanager
def start_daemon(home: Path) -> Iterator[WatcherProcess]:
    """Start `autoops run`, and yield it once every check has run once."""
    with closing(WatcherProcess([*AUTOOPS_COMMAND, "--home", home, "run"])) as watcher:
        watcher.output.wait_for_line("is watching")
        wait_until(lambda: _is_ready(home), TIMEOUT_S)
        yield watcher


def _is_ready(home: Path) -> bool:
    with closing(open_store(Home.from_directory(home), write=False)) as store:
        last_heartbeat = heartbeat.get_last_heartbeat(store)
    return bool(last_heartbeat and last_heartbeat.ready)


def measure_idle_cpu_ms_per_minute(
    watchers: Sequence[WatcherProcess], duration_s: float
) -> list[float]:
    initial_cpu_ms = [watcher.get_cpu_ms() for watcher in watchers]
    time.sleep(duration_s)
    return [
        (w.get_cpu_ms() - initial_ms) * 60 / duration_s
        for w, initial_ms in zip(watchers, initial_cpu_ms, strict=True)
    ]


def measure_latency_ms(
    inject_fault: Callable[[int], object],
    wait_for_response: Callable[[int], float],
    clean_up: Callable[[int], object] = lambda _: None,
    trial_count: int = TRIAL_COUNT,
) -> float:
    """Return the median latency. Trials start at evenly spaced offsets within Monit's cycle."""
    phases = [(index + 0.5) / trial_count for index in range(trial_count)]
    random.shuffle(phases)
    latencies_s = []
    for trial, phase in enumerate(phases):
        time.sleep(_MIN_TRIAL_GAP_S + phase * _POLL_PERIOD_S)
        started_at = time.perf_counter()
        inject_fault(trial)
        latencies_s.append(wait_for_response(trial) - started_at)
        clean_up(trial)
    return 1000 * statistics.median(latencies_s)


def format_monit_file_settings(directory: Path) -> str:
    """Return the monitrc lines that put Monit's id, state and PID files in `directory`."""
    return "".join(f"set {kind}file {directory}/monit.{kind}\n" for kind in ("id", "state", "pid"))


def append_text(file: Path, text: str) -> None:
    with file.open("a") as stream:
        stream.write(text)


def measure_in_host(module: str) -> list[ResultRow] | None:
    """Run `module.measure_locally` in a disposable host. Return None if no host can start."""
    if base.get_unavailable_reason(*linux.REQUIRED_TOOLS):
        return None
    with fixtures.boot_linux_host() as host:
        return measure_in_guest(host, module)


def measure_in_guest(host, module: str) -> list[ResultRow]:
    """Run `module.measure_locally` in the booted `host`."""
    output = host.get_output("python", "-m", __name__, module, cwd=base.REPO, timeout_s=3600)
    return [ResultRow(**fields) for fields in json.loads(output)]


if __name__ == "__main__":
    rows = import_module(sys.argv[1]).measure_locally()
    print(json.dumps([asdict(row) for row in rows]))
