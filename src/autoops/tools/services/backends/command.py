"""A service that autoops runs itself."""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace
lazy import psutil

from autoops.codec import encode
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import daemons
from autoops.host.services import ServicePhase, ServiceState
from autoops.model import FrozenStruct, Instant
from autoops.tools.services import output_log
from autoops.tools.services.backends.base import LOG_TAIL_LINE_COUNT, ServiceBackend

_KEY_PREFIX = "services:run:"
_CANARY_NAME_PATTERN = r"canary-[0-9a-f]{10}"
"""A drill configures and removes such a service by itself."""


class CommandRun(FrozenStruct, frozen=True):
    """The latest start of a command. It is stored before the program is executed."""

    daemon: daemons.DaemonRecord | None
    started_at: Instant = msgspec.field(name="started")
    launch_checksum: int = msgspec.field(name="recipe")
    """A checksum of the launch settings, since the settings themselves may hold secrets."""
    output_offset: int = msgspec.field(default=0, name="output_from")
    start_error: str = msgspec.field(default="", name="failure")
    command_checksum: int = 0
    """A checksum of `command` alone, which identifies a renamed service."""

    @property
    def id(self) -> str:
        pid = self.daemon.leader.pid if self.daemon else 0
        return f"{self.started_at.boot_id}:{self.started_at.uptime_s:.3f}:{pid}"


class CommandBackend(ServiceBackend):
    def __init__(self, ctx: Context, service: ServiceConfig) -> None:
        super().__init__(ctx, service)
        self.output_path = output_log.get_path(ctx.home, service.name)
        self._store_key = _KEY_PREFIX + service.name

    def load_run(self) -> CommandRun | None:
        """Return the latest run, or None if there was none in this boot."""
        run = self.ctx.store.key_value.get(self._store_key, CommandRun)
        return run if run and run.started_at.boot_id == self.ctx.now().boot_id else None

    def is_outdated(self) -> bool:
        """Return whether the latest run has another command, directory, environment or user."""
        run = self.load_run()
        return run is not None and run.launch_checksum != self._compute_launch_checksum()

    def get_state(self) -> ServiceState:
        if not (run := self.load_run()):
            return ServiceState(ServicePhase.STOPPED, cause="has not been started")
        phase, pid, cause, was_killed = ServicePhase.CRASHED, None, "could not be started", False
        if run.daemon and run.daemon.leader.is_alive():
            phase, pid, cause = ServicePhase.RUNNING, run.daemon.leader.pid, ""
        elif run.daemon:
            cause, was_killed = daemons.get_exit_reason(run.daemon)
        return ServiceState(
            phase,
            pid=pid,
            run_id=run.id,
            started_at=float(run.started_at.wall),
            loaded_at=float(run.started_at.wall),
            cause=cause,
            was_killed=was_killed,
        )

    def list_pids(self, state: ServiceState) -> list[int]:
        run = self.load_run() if state.run_id else None
        return daemons.list_pids(run.daemon) if run and run.daemon else []

    def owns_process(self, pid: int) -> bool:
        return pid in self.list_pids(self.get_state())

    def read_log_tail(self, state: ServiceState) -> Sequence[str]:
        if not state.run_id or not (run := self.load_run()):
            return []
        if run.start_error:
            return [run.start_error]
        return output_log.read_tail(self.output_path, run.output_offset)[-LOG_TAIL_LINE_COUNT:]

    def find_predecessor(self) -> CommandBackend | None:
        """Return the running, no longer configured service that has this service's command."""
        candidates = [
            (run.launch_checksum == self._compute_launch_checksum(), backend)
            for backend in find_unconfigured_commands(self.ctx)
            if (run := backend.load_run())
            and (
                run.launch_checksum == self._compute_launch_checksum()
                or run.command_checksum == self._compute_command_checksum()
            )
        ]
        return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def adopt_process(self, predecessor: CommandBackend) -> None:
        """Take over the process and output file of `predecessor`, if possible without restart."""
        run = predecessor.load_run()
        assert run
        try:
            predecessor.output_path.replace(self.output_path)
        except FileNotFoundError:
            pass
        except OSError:  # Windows cannot rename an open file
            predecessor.stop()
            self.restart(0)
            run = self.load_run()

        def transfer_record() -> None:
            predecessor.delete_run()
            self.ctx.store.key_value.put(self._store_key, run)

        self.ctx.store.run_in_transaction(transfer_record)

    def start(self, timeout_s: float) -> None:
        """Start the command, or adopt its process if the store was lost while it ran."""
        if not self.load_run() and (daemon := self._find_unrecorded_daemon()):
            self._save_run(
                CommandRun(daemon, self._get_start_time(daemon), self._compute_launch_checksum())
            )
        else:
            self.restart(timeout_s)

    def restart(self, timeout_s: float, *, is_hung: bool = False) -> None:  # noqa: ARG002
        self.stop()
        output_log.rotate_if_oversized(self.output_path)
        now, launch_checksum = self.ctx.now(), self._compute_launch_checksum()
        offset = output_log.get_size(self.output_path)
        try:
            daemons.spawn(
                self._build_launch_spec(),
                lambda new_daemon: self._save_run(
                    CommandRun(new_daemon, now, launch_checksum, offset)
                ),
            )
        except HostError as error:
            self._save_run(CommandRun(None, now, launch_checksum, start_error=str(error)))
            raise

    def stop(self) -> None:
        """Stop the command, including any processes that a crash left behind."""
        run = self.load_run()
        if daemon := run.daemon if run else self._find_unrecorded_daemon():
            daemons.stop(daemon, self.service.stop_timeout)

    def rotate_output(self) -> None:
        if not self.ctx.read_only:
            output_log.rotate_if_oversized(self.output_path)

    def delete_run(self) -> None:
        self.ctx.store.key_value.delete(self._store_key)

    def delete_run_and_output(self) -> None:
        self.delete_run()
        for path in (self.output_path, output_log.get_rotated_path(self.output_path)):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.output_path.parent.rmdir()

    def _find_unrecorded_daemon(self) -> daemons.DaemonRecord | None:
        return daemons.find_daemon(self.output_path) if self.output_path.exists() else None

    def _build_launch_spec(self) -> daemons.LaunchSpec:
        service = self.service
        directory = service.directory or self.ctx.home.config_dir
        return daemons.LaunchSpec(
            service.name, service.command, directory, service.env, service.user, self.output_path
        )

    def _compute_launch_checksum(self) -> int:
        spec = self._build_launch_spec()
        settings = (spec.command, spec.directory, sorted(spec.env.items()), spec.user)
        return zlib.crc32(encode(settings).encode())

    def _compute_command_checksum(self) -> int:
        return zlib.crc32(encode(self.service.command).encode())

    def _get_start_time(self, daemon: daemons.DaemonRecord) -> Instant:
        now = self.ctx.now()
        with suppress(psutil.Error):
            return now.backdate(psutil.Process(daemon.leader.pid).create_time())
        return now

    def _save_run(self, run: CommandRun) -> None:
        run = replace(run, command_checksum=self._compute_command_checksum())
        self.ctx.store.key_value.put(self._store_key, run)


def find_unconfigured_commands(ctx: Context) -> list[CommandBackend]:
    """Return the running commands that autoops started and that are no longer configured."""
    configured_names = {service.name for service in ctx.config.services if service.command}
    backends = (
        CommandBackend(ctx, ServiceConfig(name))
        for name in ctx.store.key_value.get_keys(_KEY_PREFIX)
        if name not in configured_names and not re.fullmatch(_CANARY_NAME_PATTERN, name)
    )
    return [backend for backend in backends if backend.get_state().phase is ServicePhase.RUNNING]
