"""The daemon compared with Monit at a 1 s cycle: response latency and idle resource use.

Each monitors the system, the root filesystem, and its own 5 services, log and 20 files.
"""

import shutil
import ssl
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil

from autoops.config import Config
from benchmarks import watchers
from benchmarks.measurement import AUTOOPS_COMMAND, ResultRow, format_results, measure_command
from benchmarks.watchers import (
    SCHEDULED_CYCLES,
    DummyServices,
    WatcherProcess,
    append_text,
    measure_latency_ms,
)
from tests.support.receiver import WebhookReceiver

PROCESS_COUNT = 170
SERVICE_COUNT = 5
FILE_COUNT = 20
IDLE_DURATION_S = 30
MAX_RSS_MIB = 33
MAX_TLS_RSS_MIB = 40


def measure(_scale: int = 1) -> list[ResultRow]:
    """Ignore `_scale`: `benchmarks.scale` measures a large configuration."""
    return watchers.measure_in_host("benchmarks.daemon") or measure_locally(unit_count=0)


def measure_locally(unit_count: int = 3) -> list[ResultRow]:
    """Install `unit_count` services as systemd units. Outside a disposable host, it must be 0."""
    with (
        tempfile.TemporaryDirectory(dir=watchers.DISK_TEMP_DIRECTORY) as name,
        ExitStack() as stack,
    ):
        autoops_workload = stack.enter_context(
            closing(_Workload(Path(name, "autoops"), unit_count))
        )
        monit_workload = stack.enter_context(closing(_Workload(Path(name, "monit"), unit_count)))
        home = autoops_workload.configure_autoops()
        daemon = stack.enter_context(watchers.start_daemon(home))
        monit = stack.enter_context(closing(WatcherProcess(monit_workload.configure_monit())))
        for workload in (autoops_workload, monit_workload):
            workload.services.wait_for_starts(SERVICE_COUNT)
        stack.enter_context(_pad_process_table())
        # Run the scheduled cycles now, to measure them and so that none is due during the trials.
        cycle_usages = {
            c: measure_command([*AUTOOPS_COMMAND, "--home", home, "cycle", c], exit_codes=(0, 1))
            for c in SCHEDULED_CYCLES
        }
        time.sleep(3)

        idle_ms, monit_ms = watchers.measure_idle_cpu_ms_per_minute(
            [daemon, monit], IDLE_DURATION_S
        )
        idle_mib, monit_mib = daemon.get_rss_mib(), monit.get_rss_mib()
        autoops_latencies_ms = autoops_workload.measure_latencies(
            daemon, "opened: .*", resolution_pattern="resolved: .*"
        )
        monit_latencies_ms = monit_workload.measure_latencies(monit, "")
        after_incidents_mib = daemon.get_rss_mib()
        drill_usage = measure_command([*AUTOOPS_COMMAND, "--home", home, "drill"])
        time.sleep(3)
        after_drills_mib = daemon.get_rss_mib()

        daemon.close()
        with _serve_tls(autoops_workload.directory) as (url, certificate):
            autoops_workload.add_probed_service(url, certificate)
            with watchers.start_daemon(home) as restarted_daemon:
                time.sleep(12)
                tls_mib = restarted_daemon.get_rss_mib()
                autoops_workload.services.wait_for_starts()

    cycles_ms = sum(
        60_000 * c.cpu_s / Config().get_timing(name).rule for name, c in cycle_usages.items()
    )
    peak_mib = after_drills_mib + max(cycle.peak_mib for cycle in cycle_usages.values())
    return [
        *(
            ResultRow(
                label,
                "ms",
                autoops_latencies_ms[label],
                "Monit",
                monit_latencies_ms[label],
                30 if "Kill" in label else 10,
            )
            for label in autoops_latencies_ms
        ),
        ResultRow("Idle CPU, daemon", "ms/min", idle_ms, "Monit", monit_ms),
        ResultRow(
            "Idle CPU, with scheduled cycles", "ms/min", idle_ms + cycles_ms, "Monit", monit_ms, 5
        ),
        ResultRow("Memory, idle", "MiB", idle_mib, "Monit", monit_mib, max_value=MAX_RSS_MIB),
        ResultRow("Memory, idle, with an `https` probe", "MiB", tls_mib, max_value=MAX_TLS_RSS_MIB),
        ResultRow(
            "Memory, after these incidents", "MiB", after_incidents_mib, max_value=MAX_RSS_MIB
        ),
        ResultRow("Memory, after every drill too", "MiB", after_drills_mib, max_value=MAX_RSS_MIB),
        ResultRow("Memory, at the peak of a scheduled cycle's child", "MiB", peak_mib),
        ResultRow("Every drill, on canaries", "s", drill_usage.wall_s, max_value=60),
    ]


class _Workload:
    """The services, log and files that one watcher monitors."""

    def __init__(self, directory: Path, unit_count: int) -> None:
        directory.mkdir()
        self.directory, self.log = directory, directory / "logs/app.log"
        self.trial_logs = [self.log] * watchers.TRIAL_COUNT
        self.files = [directory / f"files/{index:02}.conf" for index in range(FILE_COUNT)]
        for file in (self.log, *self.files):
            file.parent.mkdir(exist_ok=True)
            file.write_text("ordinary = true\n" * 50)
        self.services = DummyServices(directory)
        names = [f"bench-{directory.name}-{index}" for index in range(SERVICE_COUNT)]
        self.units, self.command_services = names[:unit_count], names[unit_count:]
        for unit in self.units:
            Path(f"/run/systemd/system/{unit}.service").write_text(
                "[Unit]\nStartLimitIntervalSec=0\n"
                f"[Service]\nExecStart={self.services.script} {unit}\n"
            )
            subprocess.run(["systemctl", "start", unit], check=True)

    def configure_autoops(self) -> Path:
        home = self.directory / "home"
        home.mkdir()
        # A second burst in one log would count as flapping, so each trial has its own log.
        self.trial_logs = [
            self.log.with_stem(f"app{trial}") for trial in range(watchers.TRIAL_COUNT)
        ]
        for log in self.trial_logs:
            shutil.copy(self.log, log)
        (home / "autoops.toml").write_text(
            "".join(self.services.format_service_toml(name, is_unit=True) for name in self.units)
            + "".join(self.services.format_service_toml(name) for name in self.command_services)
            + f"[[log]]\npath = '{self.log.with_stem('app*')}'\nlimit = 1\nwindow = '100ms'\n"
            + "".join(f"[[watch]]\npath = '{file}'\n" for file in self.files)
        )
        return home

    def add_probed_service(self, url: str, certificate: Path) -> None:
        table = self.services.format_service_toml("probed")
        table += f"probe = '{url}'\nprobe_ca = '{certificate}'\n"
        append_text(self.directory / "home/autoops.toml", table)

    def configure_monit(self) -> list[str | Path]:
        """Write a monitrc and return Monit's command. Without `set httpd`, it opens no port."""
        directory, control_file = self.directory, self.directory / "monitrc"
        start_commands = {name: f"{shutil.which('systemctl')} start {name}" for name in self.units}
        for name in self.command_services:
            start_commands[name] = f"{shutil.which('setsid')} --fork {self.services.script} {name}"
        control_file.write_text(
            "set daemon 1\n"
            + watchers.format_monit_file_settings(directory)
            + "check system bench\n if cpu usage > 95% for 60 cycles then alert\n"
            " if memory usage > 95% then alert\n if loadavg (5min) > 99 then alert\n"
            "check filesystem root with path /\n if space usage > 99% then alert\n"
            f'check file log with path {self.log}\n if content = "ERROR" then alert\n'
            + "".join(
                f"check process {name} with pidfile {directory}/{name}.pid\n"
                f' start = "{start_command}"\n'
                for name, start_command in start_commands.items()
            )
            + "".join(
                f"check file f{file.name} with path {file}\n if changed checksum then alert\n"
                for file in self.files
            )
        )
        control_file.chmod(0o600)
        return ["monit", "-I", "-c", control_file]

    def measure_latencies(
        self, watcher: WatcherProcess, detection_pattern: str, resolution_pattern: str = ""
    ) -> dict[str, float]:
        """Return each latency in ms, by label.

        The patterns match the watcher's output up to the name of the subject.
        """
        wait_for_line, services, logs = watcher.output.wait_for_line, self.services, self.trial_logs

        def wait_for_resolution(subject: str) -> None:
            if resolution_pattern:
                wait_for_line(resolution_pattern + subject)

        def measure_restart_ms(name: str) -> float:
            return measure_latency_ms(
                lambda _: services.kill(name),
                lambda _: services.wait_for_starts(),
                lambda _: wait_for_resolution(name),
            )

        names_by_kind = {"systemd unit": self.units, "`command` service": self.command_services}
        return {
            **{
                f"Kill to running again, {k}": measure_restart_ms(v[0])
                for k, v in names_by_kind.items()
                if v
            },
            "File change detected": measure_latency_ms(
                lambda trial: append_text(self.files[trial], "changed = true\n"),
                lambda trial: wait_for_line(f"{detection_pattern}{self.files[trial].name}")[0],
            ),
            "Error line detected": measure_latency_ms(
                lambda trial: append_text(
                    logs[trial], f"2025-03-04 10:00:00 ERROR trial {trial}.\n"
                ),
                lambda trial: wait_for_line(rf"{detection_pattern}trial {trial}\.")[0],
                lambda trial: wait_for_resolution(logs[trial].name),
            ),
        }

    def close(self) -> None:
        self.services.close()


@contextmanager
def _serve_tls(directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield the URL of an HTTPS server on loopback, and its self-signed certificate."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 90 -subj /CN=localhost"
    options = ("-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key)
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with WebhookReceiver() as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        yield f"https://127.0.0.1:{server.server_port}/", certificate
        assert server.get_request_count, "no probe was answered"


@contextmanager
def _pad_process_table() -> Iterator[None]:
    """Start processes up to `PROCESS_COUNT`, because Monit reads every process in each cycle."""
    missing_count = PROCESS_COUNT - len(psutil.pids())
    processes = [subprocess.Popen(["sleep", "3600"]) for _ in range(missing_count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    print(format_results(measure()))
