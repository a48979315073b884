"""Threads for functions that may block indefinitely, so that they delay nothing else."""

import threading
import time
from collections.abc import Callable

from autoops.errors import HostError

MAX_CONCURRENT_TASKS = 32


class BackgroundTaskGroup:
    def __init__(self, on_error: Callable[[str, Exception], None]) -> None:
        """`on_error` receives the name of a task that raised, and the exception."""
        self._on_error = on_error
        self._threads: dict[str, threading.Thread] = {}
        self._lock = threading.Lock()

    def start(
        self, name: str, function: Callable[[], object], on_done: Callable[[], None] | None = None
    ) -> bool:
        """Run `function` in a new thread, and then call `on_done`.

        Return False, and start nothing, if a task with this `name` is running or the group is full.
        """

        def run_task() -> None:
            try:
                function()
            except Exception as error:  # noqa: BLE001 - a failed task must not stop the daemon
                self._on_error(name, error)
                time.sleep(1)  # keep the name reserved, so the task cannot fail in a tight loop
            finally:
                with self._lock:
                    del self._threads[name]
            if on_done:
                on_done()

        with self._lock:
            if name in self._threads or len(self._threads) >= MAX_CONCURRENT_TASKS:
                return False
            thread = threading.Thread(target=run_task, name=name, daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                raise HostError(f'cannot start a thread for task "{name}": {error}') from error
            self._threads[name] = thread
        return True

    def join(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` in total for the running tasks."""
        deadline = time.monotonic() + timeout_s
        with self._lock:
            threads = list(self._threads.values())
        for thread in threads:
            thread.join(deadline - time.monotonic())


class BackgroundTask[T]:
    """Runs `function` at once, in a thread that does not prevent the process from exiting."""

    def __init__(
        self, function: Callable[[], T], on_done: Callable[[], None] | None = None
    ) -> None:
        self.cpu_s = 0.0
        """The CPU time that `function` used. Set when the task is done."""
        self._started_at = time.monotonic()
        self._finished = threading.Event()
        self._value: T
        self._error: Exception | None = None
        threading.Thread(
            target=self._run, args=(function, on_done), name="background task", daemon=True
        ).start()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._started_at

    def is_done(self, *, max_age_s: float = 0.0) -> bool:
        """Return whether the task is done, waiting until it is at most `max_age_s` old.

        The age counts from the start of the task, so waits for several tasks do not add up.
        """
        return self._finished.wait(max(0.0, max_age_s - self.age_s))

    def wait(self) -> None:
        """Block until the task is done. Use this only if `function` has its own timeout."""
        self._finished.wait()

    def get_result(self) -> T:
        """Return the value of `function`, or raise its exception. The task must be done."""
        if self._error:
            raise self._error
        return self._value

    def _run(self, function: Callable[[], T], on_done: Callable[[], None] | None) -> None:
        try:
            self._value = function()
        except Exception as error:  # noqa: BLE001 - `get_result` raises it
            self._error = error
        self.cpu_s = time.thread_time()
        self._finished.set()
        if on_done:
            on_done()


class NotifyingBackgroundTask[T](BackgroundTask[T]):
    """Passes True to `on_done` if `function` raised or `should_notify` accepts its result."""

    def __init__(
        self,
        function: Callable[[], T],
        on_done: Callable[[bool], None],
        should_notify: Callable[[T], bool] = lambda _: False,
    ) -> None:
        super().__init__(
            function, lambda: on_done(self._error is not None or should_notify(self._value))
        )
