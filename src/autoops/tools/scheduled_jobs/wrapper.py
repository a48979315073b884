"""`autoops job run`. The job starts first, so that no problem of autoops can prevent it."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
lazy from shlex import join as join_arguments

lazy from msgspec.structs import replace

from autoops.errors import AutoopsError, ConfigError, format_error
from autoops.host import job_process
from autoops.host.job_streams import JobStreams
lazy from autoops import config
lazy from autoops.codec import escape_control_characters
lazy from autoops.config.root import Config
lazy from autoops.config.secrets import collect_secrets
lazy from autoops.home import Home
lazy from autoops.host import job_spool, paths, process_identity
lazy from autoops.host.types.timers import JobRun
lazy from autoops.redact import find_secrets, redact
lazy from autoops.tools.scheduled_jobs.last_lines import select_last_lines

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # as in a shell
_RECORD_TIMEOUT_S = 10.0
_UPDATE_INTERVAL_S = 2.0
_MAX_UPDATE_INTERVAL_S = 60.0


class RunRecorder:
    """Writes a run to the spool in a thread, so that a hung disk does not block the wrapper."""

    def __init__(self, name: str, command: Sequence[str], home_directory: Path | None) -> None:
        self.command = command
        self.run: JobRun | None = None
        self.warning = ""
        self._name, self._home_directory = name, home_directory
        self._started_at, self._started_monotonic = time.time(), time.monotonic()
        self._result: tuple[int, float, str] | None = None
        self._has_ended = threading.Event()
        self._secrets: list[str] = []

    def start(self, streams: JobStreams, pid: int | None) -> None:
        self._thread = threading.Thread(
            target=self._record_safely, args=(streams, pid), daemon=True
        )
        self._thread.start()

    def set_result(self, exit_code: int, start_error: str = "") -> None:
        self._result = (exit_code, time.monotonic() - self._started_monotonic, start_error)

    def finish(self) -> None:
        self._has_ended.set()
        self._thread.join(_RECORD_TIMEOUT_S)
        if self._thread.is_alive():
            self._set_unrecorded(f"timed out after {_RECORD_TIMEOUT_S:g} s")

    def find_directory(self) -> Path:
        """Return the job's spool directory, or raise `AutoopsError` if the job is unknown."""
        directory = self._home_directory
        home = Home.from_directory(directory) if directory else paths.get_default_home()
        paths.verify_home_ownership(home, write=False)
        private_directory = job_spool.get_job_directory(
            job_spool.get_private_root(home), self._name
        )
        try:
            configuration, _ = config.load(home)
        except (ConfigError, OSError) as error:
            problem = format_error(error)
            if os.access(home.config_file, os.R_OK):  # the daemon uses its last good copy
                self.warning = f"the configuration is invalid: {problem}"
                return private_directory
        else:
            if any(job.name.casefold() == self._name.casefold() for job in configuration.jobs):
                self._secrets += collect_secrets(configuration)
                return private_directory
            problem = f"{home.config_file} has no [[job]] with that name"
        if job_spool.SHARED_ROOT and (not directory or not os.access(home.config_file, os.R_OK)):
            shared_directory = job_spool.get_job_directory(job_spool.SHARED_ROOT, self._name)
            if shared_directory.is_dir():
                return shared_directory
            if not paths.is_admin():
                problem += ", and the system-wide autoops does not monitor it"
        raise AutoopsError(problem)

    def _record_safely(self, streams: JobStreams, pid: int | None) -> None:
        try:
            self._record(streams, pid)
        except Exception as error:  # noqa: BLE001 - nothing may change the job's result
            self._set_unrecorded(format_error(error))

    def _record(self, streams: JobStreams, pid: int | None) -> None:
        # Those of the environment and the command line, which the check cannot see.
        self._secrets += (*collect_secrets(Config()), *find_secrets(join_arguments(self.command)))
        directory = self.find_directory()
        identities = (process_identity.get_identity(p) for p in (os.getpid(), pid) if p)
        processes = tuple(filter(None, identities))
        run_id = f"{self._started_at * 1000:015.0f}-{os.urandom(4).hex()}"
        run = JobRun(run_id, self._started_at, unit=job_process.get_own_unit())
        written_output, timeout_s = None, 0.0
        while not self._has_ended.wait(timeout_s):
            timeout_s = min(_UPDATE_INTERVAL_S + timeout_s * 1.1, _MAX_UPDATE_INTERVAL_S)
            if (output := streams.read_messages(has_failed=False)) != written_output:
                run = replace(run, last_lines=select_last_lines(output, self._secrets))
                with suppress(OSError):  # the job may free the disk before its result is written
                    job_spool.write_record(directory, job_spool.RunRecord(run, processes))
                    written_output = output
        assert self._result
        exit_code, duration_s, failure = self._result
        output = streams.read_messages(has_failed=exit_code > 0)
        self.run = replace(
            run,
            ended_at=time.time(),
            duration_s=duration_s,
            exit_code=exit_code,
            failure=redact(failure, self._secrets)
            or (job_process.describe_exit(exit_code) if exit_code else ""),
            last_lines=select_last_lines(output, self._secrets),
        )
        job_spool.write_record(directory, job_spool.RunRecord(self.run, processes))

    def _set_unrecorded(self, reason: str) -> None:
        self.run, self.warning = None, f'this run of "{self._name}" was not recorded: {reason}'


def run_job(recorder: RunRecorder) -> int:
    """Run and record the command. Return its exit code, or the negated number of its signal."""
    command, streams = recorder.command, JobStreams()
    try:
        process = job_process.JobProcess(command, streams.descriptors)
    except OSError as error:
        exit_code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
        cause = f"{command[0]}: {error.strerror}"
        print_message("error", cause)
        recorder.set_result(exit_code, f"could not start {cause}")
        recorder.start(streams, None)
        recorder.finish()
    else:
        streams.start()
        recorder.start(streams, process.pid)
        recorder.set_result(exit_code := process.wait())
        streams.drain(timeout_s=1)  # a slow reader must not delay the record
        recorder.finish()
        process.restore_signals()
        streams.drain()
    if recorder.warning:
        print_message("warning", recorder.warning)
    return exit_code


def print_message(level: str, text: str) -> None:
    line = escape_control_characters(" ".join(text.splitlines()))
    with suppress(OSError):
        os.write(2, f"autoops: {level}: {line}\n".encode())
