"""The cost of generating one host's metrics, and the load that many hosts put on Prometheus."""

import gzip
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from autoops.context import Context
from autoops.home import Home
from autoops.model import ActionStatus, IncidentState
from autoops.store import MAX_ROW_COUNT
from autoops.tools.faults.registry import DRILLS
from autoops.units import DAY
from benchmarks.measurement import (
    AUTOOPS_COMMAND,
    ResultRow,
    format_results,
    measure_command,
    measure_median,
)
from tests.support import history
from tests.support.clock import FakeClock
from tests.support.instance import AutoopsInstance
from tests.support.polling import wait_until
from tests.support.prometheus import Prometheus

_SCRAPE_INTERVAL_S = 30


def measure(scale: int = 1) -> list[ResultRow]:
    """Prometheus scrapes 100 hosts times `scale`."""
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        closing(
            AutoopsInstance(Home.from_directory(Path(temporary_directory, "home")))
        ) as instance,
    ):
        command = [*AUTOOPS_COMMAND, *instance.home.cli_arguments, "metrics"]
        empty_ms = measure_median(lambda: measure_command(command).cpu_s * 1000, run_count=5)
        _simulate_year(instance)
        text = instance.run_cli("metrics").stdout.encode()
        series_count = sum(not line.startswith(b"#") for line in text.splitlines())
        rows = [
            ResultRow("`metrics`, no history", "ms CPU", empty_ms),
            ResultRow(
                "`metrics`, a full year",
                "ms CPU",
                measure_median(lambda: measure_command(command).cpu_s * 1000, 5),
            ),
            ResultRow("One host's metrics", "series", series_count),
            ResultRow("One scrape", "bytes", len(text)),
            ResultRow("One scrape, gzipped", "bytes", len(gzip.compress(text))),
        ]
        if shutil.which("prometheus"):
            rows += _measure_prometheus(instance, Path(temporary_directory), text, 100 * scale)
        return rows


def _simulate_year(instance: AutoopsInstance) -> None:
    """Add as many incidents, repairs and drills as the store retains, and two backups a day."""

    def add_history(ctx: Context) -> None:
        for index in range(MAX_ROW_COUNT):
            clock.step_wall_clock(365 * DAY / MAX_ROW_COUNT)
            history.add_incident(
                ctx, IncidentState.RESOLVED, repairs=[("restart-service", ActionStatus.DONE)]
            )
            history.add_drill_result(ctx, list(DRILLS)[index % len(DRILLS)])
            if index % (MAX_ROW_COUNT // 730) == 0:
                history.add_backup_run(ctx, "site")
        history.populate_store(ctx)

    clock = FakeClock()
    clock.step_wall_clock(-365 * DAY)
    ctx = instance.open_context(clock=clock)
    ctx.store.run_in_transaction(partial(add_history, ctx))


def _measure_prometheus(
    instance: AutoopsInstance, directory: Path, text: bytes, host_count: int
) -> Iterator[ResultRow]:
    """Measure Prometheus, with the rules from deploy/, scraping `text` as `host_count` hosts."""

    class MetricsHandler(SimpleHTTPRequestHandler):
        extensions_map = {"": "text/plain; version=0.0.4"}

        def log_message(self, *_: object) -> None:
            pass

    (directory / "metrics").write_bytes(text)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(MetricsHandler, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        targets = {f"host-{n}": f"127.0.0.1:{server.server_port}" for n in range(host_count)}
        prometheus = Prometheus(instance, directory, {"node": targets}, fast_intervals=False)
        wait_until(
            lambda: prometheus.query_values("count(autoops_watching)") == {None: host_count}, 180
        )
        [process] = psutil.Process().children()
        initial_cpu_s = sum(process.cpu_times()[:2])
        time.sleep(2 * _SCRAPE_INTERVAL_S)
        cpu_s = sum(process.cpu_times()[:2]) - initial_cpu_s
        label = f"Prometheus with {host_count:,} hosts"
        yield ResultRow(label, "MiB RSS", process.memory_info().rss / 2**20)
        yield ResultRow(label, "% of a core", 100 * cpu_s / (2 * _SCRAPE_INTERVAL_S))
        yield ResultRow(
            label, "series", prometheus.call_api("status/tsdb")["headStats"]["numSeries"]
        )
        server.shutdown()


if __name__ == "__main__":
    print(format_results(measure(*map(int, sys.argv[1:]))))
