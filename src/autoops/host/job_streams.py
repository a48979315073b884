"""Passes on a job's standard output and error unchanged, and retains the end of its messages.

The job writes to a file or a terminal directly. Any other stream is relayed through a pipe.
"""

import errno
import os
import stat
import sys
import threading
import time
from contextlib import suppress

from autoops.host import job_process

_TAIL_BYTES = 8192
_CHUNK_BYTES = 256 * 1024
_MAX_PIPE_BYTES = 1024 * 1024
"""What a job can have left in a pipe at its exit. Anything more is from its background process."""
_POLL_INTERVAL_S = 0.2
_CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)  # the last on Windows


class _Relay:
    def __init__(self, destination: int, has_exited: threading.Event) -> None:
        read_descriptor, self.write_descriptor = os.pipe()
        job_process.set_pipe_capacity(read_descriptor, _CHUNK_BYTES)
        self.tail = b""
        self.idle_since: float | None = time.monotonic()
        """None during a write."""
        self.thread = threading.Thread(target=self._run, daemon=True)
        self._pipe = open(read_descriptor, "rb", buffering=0)  # noqa: SIM115 - `_run` closes it
        self._destination, self._has_exited = destination, has_exited

    def is_idle(self) -> bool:
        since = self.idle_since
        return since is not None and time.monotonic() - since > _POLL_INTERVAL_S

    def _run(self) -> None:
        # Closing the pipe passes a closed destination on to the job, as SIGPIPE.
        with self._pipe, suppress(OSError):
            remaining_bytes, buffer = _MAX_PIPE_BYTES, memoryview(bytearray(_CHUNK_BYTES))
            while remaining_bytes >= 0:
                has_exited = self._has_exited.is_set()
                if job_process.wait_readable(self._pipe, 0 if has_exited else _POLL_INTERVAL_S):
                    if not (chunk := buffer[: self._pipe.readinto(buffer)]):
                        return
                    self.tail = (self.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
                    self.idle_since = None
                    self._write(chunk)
                    self.idle_since = time.monotonic()
                    remaining_bytes -= len(chunk) * has_exited
                elif has_exited:
                    break
            job_process.continue_relay(self._pipe, self._destination)

    def _write(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._destination, data) :]
            except BlockingIOError:  # the reader has made the pipe non-blocking
                time.sleep(0.001)
            except OSError as error:
                if error.errno in _CLOSED_PIPE_ERRNOS:
                    raise
                return


class JobStreams:
    def __init__(self) -> None:
        self._has_exited = threading.Event()
        stdout, stderr = os.fstat(1), os.fstat(2)
        self._stderr_stat = stderr
        self._is_merged = bool(stdout.st_ino) and os.path.samestat(stdout, stderr)
        self._relays = {
            descriptor: _Relay(descriptor, self._has_exited)
            for descriptor in ((2,) if self._is_merged else (1, 2))
            if _can_relay(descriptor)
        }
        self.descriptors = {key: relay.write_descriptor for key, relay in self._relays.items()}
        """The descriptors that replace the job's descriptors 1 and 2."""
        if self._is_merged and self._relays:
            self.descriptors[1] = self.descriptors[2]  # one pipe keeps the order of the lines

    def start(self) -> None:
        """Start to relay. Call it after the job has inherited `descriptors`."""
        for relay in self._relays.values():
            os.close(relay.write_descriptor)
            relay.thread.start()

    def drain(self, timeout_s: float | None = None) -> None:
        """Wait until the output of the job, which has exited, has been passed on."""
        self._has_exited.set()
        for relay in self._relays.values():
            if timeout_s is None and sys.platform == "win32":
                # A read cannot time out here, and a background process may keep the pipe open.
                while relay.thread.is_alive() and not relay.is_idle():
                    relay.thread.join(_POLL_INTERVAL_S)
            else:
                relay.thread.join(timeout_s)

    def read_messages(self, *, has_failed: bool) -> str:
        """Return the end of the standard error, or of the stream that it is merged with.

        A stream that may hold the job's data, such as a dump, counts only if the job `has_failed`
        with no other message.
        """
        tail = self._relays[2].tail if 2 in self._relays else b""
        if stat.S_ISREG(self._stderr_stat.st_mode) and (
            has_failed or not self._is_merged or job_process.is_log_file(2)
        ):
            with suppress(OSError):
                tail = job_process.read_file_tail(2, self._stderr_stat.st_size, _TAIL_BYTES)
        if not tail.strip() and has_failed and 1 in self._relays:
            tail = self._relays[1].tail
        if len(tail) == _TAIL_BYTES:
            tail = tail.partition(b"\n")[2]  # the label of a secret may have been cut off
        return "" if b"\0" in tail else tail.decode(errors="replace")


def reserve_standard_descriptors() -> None:
    """Open the null device as each of the descriptors 0 to 2 that is closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _can_relay(descriptor: int) -> bool:
    file_stat = os.fstat(descriptor)
    if sys.platform != "win32" and stat.S_ISCHR(file_stat.st_mode):  # only the null device
        return file_stat.st_rdev == os.stat(os.devnull).st_rdev
    return stat.S_ISFIFO(file_stat.st_mode) or stat.S_ISSOCK(file_stat.st_mode)
