"""A second process that hashes one batch of files while a scan lists and records the next.

Threads cannot do that for small files: switching the GIL between them costs what they gain.
"""

import json
import os
from contextlib import suppress
from io import BufferedReader, BufferedWriter
from itertools import zip_longest
from subprocess import DEVNULL, PIPE
from typing import Any

from autoops.base.background import BackgroundTask
from autoops.host import commands, hashing

BATCH_FILE_COUNT = 1000
START_THRESHOLD_FILE_COUNT = 100
"""The process is started once this many files have been submitted."""
_MAX_PATH_CHARS = 1000
"""The process opens each directory from the top, which is quadratic in a very deep tree."""


class HashWorker[T]:
    """Hashes files in batches. Each file has a token, which is returned with its digest."""

    def __init__(self) -> None:
        self._process: _HashProcess | None = None
        self._submission_count = 0
        self._batch: hashing.HashBatch = []
        self._queued_tokens: list[T] = []
        self._in_flight_tokens: list[T] = []

    def try_submit(self, directory: str, name: str, size: int, token: T) -> bool:
        """Queue a file. Return False if the caller must read it, as when the process is busy."""
        self._submission_count += 1
        if self._submission_count == START_THRESHOLD_FILE_COUNT and (os.cpu_count() or 1) > 1:
            with suppress(OSError):
                self._process = _HashProcess()
        if not self._process or size > hashing.CHUNK_BYTES or len(directory) > _MAX_PATH_CHARS:
            return False
        if (self.is_batch_full or not self._in_flight_tokens) and not self._process.is_idle():
            return False
        if not self._batch or self._batch[-1][0] != directory:
            self._batch.append((directory, []))
        self._batch[-1][1].append((name, size))
        self._queued_tokens.append(token)
        return True

    @property
    def is_batch_full(self) -> bool:
        return len(self._queued_tokens) >= BATCH_FILE_COUNT

    @property
    def can_advance(self) -> bool:
        """Whether the batch is full, and `advance_batch` would not block."""
        return self.is_batch_full and bool(self._process and self._process.is_idle())

    @property
    def has_pending(self) -> bool:
        return bool(self._queued_tokens or self._in_flight_tokens)

    def advance_batch(self) -> list[tuple[T, str]]:
        """Wait for the current batch and start the next. The digest of a failed file is empty."""
        assert self._process
        completed_tokens = self._in_flight_tokens
        digests = self._process.receive_digests() if completed_tokens else []
        if self._batch:
            self._process.send_batch(self._batch)
        self._in_flight_tokens, self._batch, self._queued_tokens = self._queued_tokens, [], []
        return [(token, digest or "") for token, digest in zip_longest(completed_tokens, digests)]

    def close(self) -> None:
        if self._process:
            self._process.close()


class _HashProcess:
    """Runs `hashing`, which exits when its input closes, and so cannot outlive this process."""

    def __init__(self) -> None:
        self._group = commands.ProcessGroup(
            commands.build_module_command(hashing.__name__),
            env=os.environ,
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
        )
        process: Any = self._group.leader
        self._request_pipe = BufferedWriter(process.stdin)
        self._response_pipe = BufferedReader(process.stdout)
        self.send_batch([])  # the response shows that the process has started

    def is_idle(self) -> bool:
        """Return whether the process has answered the last request. A dead one is never idle."""
        return self._request_task.is_done() and self._request_task.get_result().endswith(b"\n")

    def send_batch(self, batch: hashing.HashBatch) -> None:
        request = json.dumps(batch).encode() + b"\n"
        self._request_task: BackgroundTask[bytes] = BackgroundTask(
            lambda: self._execute_request(request)
        )

    def receive_digests(self) -> list[str]:
        self._request_task.wait()
        return list(json.loads(self._request_task.get_result())) if self.is_idle() else []

    def close(self) -> None:
        self._group.kill()
        # The task never ends if the process is blocked on an unresponsive mount.
        if self._request_task.is_done(max_age_s=self._request_task.age_s + 1):
            with suppress(OSError), self._response_pipe:
                self._request_pipe.close()

    def _execute_request(self, request: bytes) -> bytes:
        with suppress(OSError):
            self._request_pipe.write(request)
            self._request_pipe.flush()
        return self._response_pipe.readline()
