"""Runs restic for one job: its environment, its timeout, its locks and its JSON output."""

import glob
import json
import os
import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial
from io import BufferedWriter, RawIOBase
from pathlib import PurePath
from subprocess import PIPE
from typing import IO, Any, cast

from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.errors import ConfigError, HostError
from autoops.host import commands, supervised
from autoops.redact import redact
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.sparse import CHUNK_BYTES
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.job_state import format_destination
from autoops.tools.backups.work_directory import get_work_root
from autoops.units import DAY, Timestamp

LOCK_TIMEOUT_S = 90.0
_LOCK_RETRY_S = 1.0
_INTERACTIVE_TIMEOUT_S = 20 * DAY  # the operator can interrupt it
_PASSWORD_VARIABLES = ("RESTIC_PASSWORD", "RESTIC_PASSWORD_FILE", "RESTIC_PASSWORD_COMMAND")
_INHERITED_VARIABLE_PATTERN = re.compile(
    r"(RESTIC|AWS|B2|AZURE|GOOGLE|OS|ST|RCLONE|SSL_CERT)_.*|SSH_AUTH_SOCK|(HTTPS?|NO)_PROXY",
    re.IGNORECASE,
)
_MEMBER_TYPES = {
    "file": tar_header.FILE,
    "dir": tar_header.DIRECTORY,
    "symlink": tar_header.SYMLINK,
}
_GO_MODE_BITS = {1 << 23: 0o4000, 1 << 22: 0o2000, 1 << 20: 0o1000}


class RepositoryLockedError(HostError):
    """Another client held a lock for longer than the timeout."""


class ResticClient:
    def __init__(self, ctx: Context, job: BackupConfig) -> None:
        self._ctx, self._job = ctx, job
        self._address = str(job.get_local_directory(ctx.home.config_dir) or job.restic)
        timeout_s = _INTERACTIVE_TIMEOUT_S if ctx.caller.interactive else job.timeout
        self._deadline = time.monotonic() + timeout_s

    @cached_property
    def can_restore_sparse(self) -> bool:
        """True from restic 0.15."""
        return "--sparse" in self.run("restore", "--help").stdout

    def run(
        self,
        *arguments: str,
        allowed_exit_codes: tuple[int, ...] = (),
        on_line: Callable[[bytes], None] | None = None,
        start_input: Callable[[], Generator[bytes]] | None = None,
        lock_timeout_s: float | None = None,
    ) -> commands.CommandResult:
        """Run a restic command, and retry while the repository is locked, up to `lock_timeout_s`.

        With `on_line`, the output is streamed to it and not returned. Each attempt calls
        `start_input` for its stdin. Raise `HostError` for an exit code that is neither 0 nor in
        `allowed_exit_codes`.
        """
        run_attempt = (
            partial(self._run_with_input, arguments, start_input)
            if start_input
            else partial(self._run_once, arguments, on_line)
        )
        timeout_s = LOCK_TIMEOUT_S if lock_timeout_s is None else lock_timeout_s
        deadline = time.monotonic() + min(timeout_s, self._get_remaining_s() / 2)
        result, retry_count = run_attempt(), 0
        while result.exit_code and "already locked" in result.stderr:
            if retry_count:
                if time.monotonic() > deadline:
                    raise RepositoryLockedError(self._describe_failure(arguments[0], result))
                self._ctx.listener.on_progress(
                    f"Waiting for a lock on {format_destination(self._job)}"
                )
                time.sleep(min(_LOCK_RETRY_S * retry_count, 5 * _LOCK_RETRY_S))
            self._run_once(("unlock",), None)  # removes only the locks that restic finds stale
            result, retry_count = run_attempt(), retry_count + 1
        if result.exit_code not in (0, *allowed_exit_codes):
            raise HostError(self._describe_failure(arguments[0], result))
        return result

    def list_snapshots(self, *tags: str) -> list[dict[str, Any]]:
        """Return the snapshots that have all of `tags`."""
        output = self.run("snapshots", "--json", "--no-lock", "--tag", ",".join(tags)).stdout
        return json.loads(output) or []

    def list_members(self, snapshot_id: str) -> Iterator[TarMember]:
        """Yield the entries of a snapshot. JSON replaces the bytes of a name that are not UTF-8."""
        for node in parse_messages(
            self._stream_output(iter, "ls", "--json", "--no-lock", snapshot_id)
        ):
            if member_type := _MEMBER_TYPES.get(node.get("type", "")):
                go_mode = node.get("mode", 0)
                mode = go_mode & 0o777 | sum(
                    posix_bit for go_bit, posix_bit in _GO_MODE_BITS.items() if go_mode & go_bit
                )
                yield TarMember(
                    node["path"].lstrip("/"),
                    member_type,
                    mode,
                    node.get("uid", 0),
                    node.get("gid", 0),
                    _parse_timestamp_ns(node["mtime"]),
                    node.get("size", 0),
                )

    def dump(self, snapshot_id: str, name: str) -> Iterator[bytes]:
        """Yield a file, or a directory as a tar stream. restic checks the hash of every blob."""
        arguments = ("dump", "--no-lock", snapshot_id, f"/{name}")
        return self._stream_output(
            lambda output: iter(partial(output.read, CHUNK_BYTES), b""), *arguments
        )

    def build_environment(self) -> dict[str, str]:
        """Return restic's environment. Raise `ConfigError` if no password is configured.

        The repository address is a variable too: it may hold a password, and every user can read a
        command line.
        """
        env = {
            name: value
            for name, value in os.environ.items()
            if _INHERITED_VARIABLE_PATTERN.fullmatch(name)
        }
        env.pop("RESTIC_REPOSITORY_FILE", None)
        if self._job.password_file:
            env = {name: value for name, value in env.items() if name not in _PASSWORD_VARIABLES}
            env["RESTIC_PASSWORD_FILE"] = str(self._job.password_file)
        if not any(map(env.get, _PASSWORD_VARIABLES)):
            raise ConfigError(
                f"restic has no password for {format_destination(self._job)}; set password_file in"
                f' [[backup]] "{self._job.name}", or RESTIC_PASSWORD in the environment'
            )
        cache_directory = str(get_work_root(self._ctx) / "restic-cache")
        return {"RESTIC_CACHE_DIR": cache_directory, **env, "RESTIC_REPOSITORY": self._address}

    def _run_once(
        self, arguments: tuple[str, ...], on_line: Callable[[bytes], None] | None
    ) -> commands.CommandResult:
        command, env = self._build_command(arguments), self.build_environment()
        if not on_line:
            return commands.run(command, timeout_s=self._get_remaining_s(), env=env)
        with commands.open_stream(command, timeout_s=self._get_remaining_s(), env=env) as stream:
            for line in stream.output:
                on_line(line)
            return stream.wait()

    def _run_with_input(
        self, arguments: tuple[str, ...], start_input: Callable[[], Generator[bytes]]
    ) -> commands.CommandResult:
        with (
            supervised.start_process(
                self._build_command(arguments),
                lambda: "" if self._get_remaining_s() else "restic exceeded the job's timeout",
                env=self.build_environment(),
                input_source=PIPE,
            ) as process,
            closing(start_input()) as chunks,
        ):
            # If restic exits early, its result has the reason.
            try:
                with suppress(OSError), BufferedWriter(cast("RawIOBase", process.input)) as pipe:
                    pipe.writelines(chunks)
            except HostError:
                process.collect_result()  # a killed restic would leave its lock
                raise
            return process.collect_result()

    def _stream_output(
        self, split_output: Callable[[IO[bytes]], Iterator[bytes]], *arguments: str
    ) -> Iterator[bytes]:
        command, env = self._build_command(arguments), self.build_environment()
        with commands.open_stream(command, timeout_s=self._get_remaining_s(), env=env) as stream:
            yield from split_output(stream.output)
            result = stream.wait()
        if result.exit_code:
            raise HostError(self._describe_failure(arguments[0], result))

    def _build_command(self, arguments: tuple[str, ...]) -> list[str]:
        return ["restic", *(["--no-cache"] if self._ctx.read_only else []), *arguments]

    def _get_remaining_s(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def _describe_failure(self, command: str, result: commands.CommandResult) -> str:
        fatal_match = re.search(r"(repository is )?already locked[^\n\\]*|Fatal: .*", result.stderr)
        reason = redact(fatal_match[0][:500] if fatal_match else result.error_summary)
        return f"restic {command} failed on {format_destination(self._job)}: {reason}"


def parse_messages(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects in `lines`, and skip all other text."""
    for line in lines:
        with suppress(ValueError):
            if isinstance(message := json.loads(line[max(0, line.find(b"{")) :]), dict):
                yield message


def escape_pattern(path: str) -> str:
    """Return a pattern for this path and no other."""
    return glob.escape(PurePath(path).as_posix().replace("\\", "\\\\"))


def _parse_timestamp_ns(text: str) -> int:
    """Parse the fraction of a second separately, because `datetime` has only microseconds."""
    fraction = re.search(r"\.(\d+)", text)
    seconds = int(Timestamp.parse(text.replace(fraction[0], "") if fraction else text))
    return seconds * 10**9 + (int(fraction[1].ljust(9, "0")) if fraction else 0)
