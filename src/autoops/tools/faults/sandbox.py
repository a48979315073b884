"""The resources of one drill: its directory, canary service, canary disk and processes."""

import os
import random
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
lazy from http.client import HTTPConnection, HTTPException

import msgspec
import psutil

from autoops.codec import decode, encode
from autoops.errors import HostError
from autoops.host import commands, ramdisk
from autoops.host.polling import wait_until
from autoops.host.process_identity import ProcessIdentity
from autoops.model import FrozenStruct
from autoops.state.drill_lease import CANARY_PREFIX
from autoops.tools.faults import canary

type ConfigFragment = dict[str, list[dict[str, Any]]]
"""Configuration tables, with the same structure as the TOML file."""

MARKER = "[REDTEAM-TEST]"
SERVICE_ROLE = "service"
"""The role of the canary process that autoops runs as a service."""
DISK_BYTES = 8_000_000
DISK_FILE_COUNT = 200
FILL_BYTES, FILL_FILE_COUNT = DISK_BYTES * 6 // 10, DISK_FILE_COUNT * 6 // 10
"""Above the canary's thresholds, but below those of any other monitor on the machine."""
_COMMAND_TIMEOUT_S = 30.0


def find_free_port() -> int:
    """Return a free port below the ephemeral range, where a service is unlikely to listen."""
    for port in random.sample(range(20_000, 30_000), 50):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise HostError("cannot listen on 127.0.0.1: 50 ports from 20000 to 29999 all failed")


class Sandbox(FrozenStruct, frozen=True):
    """Every name and path contains the drill's id, by which the teardown finds its data."""

    id: str
    directory: Path = msgspec.field(name="folder")
    marker: str
    port: int

    @property
    def service_name(self) -> str:
        return f"{CANARY_PREFIX}{self.id}"

    @property
    def fragment_name(self) -> str:
        return f"{self.marker} {self.id}.json"

    @property
    def disk_path(self) -> Path:
        return self.directory / "disk"

    @property
    def log_path(self) -> Path:
        return self.directory / "app.log"

    @property
    def watched_directory(self) -> Path:
        return self.directory / "watched"

    def append_to_log(self, lines: list[str]) -> None:
        with self.log_path.open("a") as file:
            file.write("".join(f"{line} {self.marker}\n" for line in lines))

    def build_log_table(self, limit: int) -> dict[str, Any]:
        return {"path": str(self.log_path), "limit": limit, "window": "5m"}

    def write_file(self, path: Path, text: str = "", size_bytes: int = 0) -> None:
        """Write the marker and `text`, padded with random bytes to `size_bytes`."""
        path.parent.mkdir(exist_ok=True)
        data = f"# {self.marker}\n{text}".encode()
        path.write_bytes(data + os.urandom(max(0, size_bytes - len(data))))

    def build_service_table(
        self, *, with_probe: bool = False, **settings: object
    ) -> dict[str, Any]:
        """Return the canary's `[[service]]` table, with short timeouts."""
        command = commands.build_module_command(canary.__name__, str(self.directory), SERVICE_ROLE)
        if with_probe:
            command.append(str(self.port))
            settings["probe"] = f"http://127.0.0.1:{self.port}/"
        return {
            "name": self.service_name,
            "command": command,
            "directory": str(self.directory),
            "stable_for": "300ms",
            "stop_timeout": "300ms",
            "backoff": "100ms",
            **settings,
        }

    def measure_stable_duration(self) -> str:
        """Return a `stable_for` within which a broken canary exits, even on a slow machine."""
        started_at = time.monotonic()
        command = commands.build_module_command(
            canary.__name__, str(self.directory / "missing"), SERVICE_ROLE
        )
        commands.run(command, timeout_s=30)
        return f"{max(0.5, 4 * (time.monotonic() - started_at)):.2f}s"

    def create_disk(self) -> dict[str, Any]:
        """Create the canary disk and return its `[[disk]]` table.

        The disk is a RAM filesystem if one can be mounted, and otherwise a directory with limits.
        """
        self.disk_path.mkdir()
        table = {"path": str(self.disk_path), "warning": 40, "critical": 50}
        if ramdisk.mount(self.disk_path, DISK_BYTES, DISK_FILE_COUNT):
            return table
        return {**table, "size": f"{DISK_BYTES}B", "files": DISK_FILE_COUNT}

    def send_command(self, command: canary.CanaryCommand, role: str = SERVICE_ROLE) -> None:
        temporary_path = self.directory / "command.partial"
        temporary_path.write_text(encode((self.marker, command)))
        temporary_path.replace(self.directory / f"order-{role}.json")

    def is_idle(self) -> bool:
        """Return whether every command has been executed."""
        return not any(self.directory.glob("order-*"))

    def start_process(self, role: str) -> None:
        """Start a canary process that is not a configured service."""
        process = subprocess.Popen(
            commands.build_module_command(canary.__name__, str(self.directory), role),
            cwd=self.directory,
            env=commands.build_base_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=process.wait, daemon=True).start()

    def is_responding(self) -> bool:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=5)
        with suppress(OSError, HTTPException), closing(connection):
            connection.request("GET", "/")
            return connection.getresponse().status < 400
        return False

    def list_processes(self) -> list[canary.CanaryProcessRecord]:
        """Return the records of the running canary processes."""
        records = []
        for path in self.directory.glob("process-*.json"):
            with suppress(FileNotFoundError):
                records.append(
                    decode(
                        canary.retry_on_sharing_violation(path.read_bytes),
                        canary.CanaryProcessRecord,
                    )
                )
        return [record for record in records if record.process.is_alive()]

    def wait_for_process(
        self, role: str = SERVICE_ROLE, *, last_command: type[canary.CanaryCommand] | None = None
    ) -> ProcessIdentity:
        """Wait until a process with `role` runs and, if given, has executed `last_command`."""

        def find_process() -> ProcessIdentity | None:
            matches = (
                record.process
                for record in self.list_processes()
                if record.role == role
                and (not last_command or record.last_command == last_command.__name__)
            )
            return next(matches, None)

        if process := wait_until(find_process, _COMMAND_TIMEOUT_S):
            return process
        step = f"execute {last_command.__name__}" if last_command else "start"
        raise HostError(f"the canary process did not {step} within {_COMMAND_TIMEOUT_S:.0f} s")


def kill_process(process: ProcessIdentity) -> None:
    control_process(process, psutil.Process.kill)


def control_process(process: ProcessIdentity, operation: Callable[[psutil.Process], None]) -> None:
    """Apply `operation` to `process`, but never to a later process that reuses its pid."""
    try:
        handle = psutil.Process(process.pid)
        if process.is_alive():
            operation(handle)
    except psutil.NoSuchProcess:
        pass
    except psutil.AccessDenied:
        raise HostError(f"no permission to signal process {process.pid}") from None
