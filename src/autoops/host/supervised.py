"""Runs a long program, optionally as another user, and kills it when a condition is met."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, TimeoutExpired
from typing import IO, cast

from msgspec.structs import replace

from autoops.errors import HostError, format_error
from autoops.host import commands
from autoops.host.types.accounts import Account

if sys.platform == "win32":
    from autoops.host.windows import supervised as native
else:
    from autoops.host.linux import supervised as native

_POLL_INTERVAL_S = 0.1
_EXIT_TIMEOUT_S = 2.0

find_account = native.find_account

type AbortCondition = Callable[[], str]
"""Returns the reason to kill a process, or "" to let it run."""


class ProcessAbortedError(HostError):
    """The abort condition of a process was met."""


class SupervisedProcess(commands.CommandStream):
    def __init__(self, group: commands.ProcessGroup) -> None:
        super().__init__(group)
        self.input = cast(IO[bytes], group.leader.stdin)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def collect_result(self) -> commands.CommandResult:
        """Read the remaining output, and wait for the exit."""
        stdout = self.output.read().decode(errors="replace")
        return replace(self.wait(), stdout=stdout)


@contextmanager
def start_process(
    command: Sequence[str],
    get_abort_reason: AbortCondition,
    *,
    env: Mapping[str, str] | None = None,
    account: Account | None = None,
    input_source: Path | int | None = None,
) -> Iterator[SupervisedProcess]:
    """Start `command`, and kill it with its descendants when the block ends.

    `input_source` is a file, or `PIPE` to write to `SupervisedProcess.input`. On Linux, a process
    without that pipe also ends if the caller is killed.

    Raise `ProcessAbortedError` at the end of the block if `get_abort_reason` returned a reason.
    """
    if not isinstance(input_source, int):
        command = native.build_supervised_command(command, input_source)
    home = {"HOME": account.home_directory} if account else {}
    try:
        group = commands.ProcessGroup(
            command,
            env={**commands.build_base_environment(), **home, **(env or {})},
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            **native.build_process_options(account),
        )
    except OSError as error:
        raise HostError(f"cannot run {format_error(error)}") from error
    process, has_ended, abort_reason = SupervisedProcess(group), threading.Event(), ""

    def poll_abort_condition() -> None:
        nonlocal abort_reason
        while not has_ended.wait(_POLL_INTERVAL_S):
            if abort_reason := get_abort_reason():
                group.kill()
                return

    threading.Thread(target=poll_abort_condition, daemon=True).start()
    try:
        yield process
    finally:
        has_ended.set()
        with suppress(OSError, TimeoutExpired):
            process.input.close()
            group.leader.wait(_EXIT_TIMEOUT_S)
        group.kill()
        process.close()
        if abort_reason:
            raise ProcessAbortedError(abort_reason)
