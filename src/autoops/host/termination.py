"""Ends processes that another process started, and lets this process clean up before it ends."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from autoops.host.process_identity import ProcessIdentity

_TERMINATION_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
]


@contextmanager
def handle_termination(*, defer: bool = False) -> Iterator[None]:
    """Raise `KeyboardInterrupt` for the first termination signal, and ignore further ones.

    With `defer`, raise it only when the block has ended. Only the main thread receives signals.
    """
    is_signalled = False

    def handle_signal(*_: object) -> None:
        nonlocal is_signalled
        was_signalled, is_signalled = is_signalled, True
        if not (defer or was_signalled):
            raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if is_signalled:
        raise KeyboardInterrupt


def kill_marked_processes(variable: str, value: str) -> None:
    """Kill each process that has `variable=value` in its environment, with its descendants."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable) == value:
                for member in (process, *process.children(recursive=True)):
                    with suppress(psutil.Error):
                        if member.pid != os.getpid():
                            member.kill()


def terminate_descendant(identity: ProcessIdentity) -> bool:
    """Terminate the process if it descends from this one. Return whether it does."""
    with suppress(psutil.Error):
        process = psutil.Process(identity.pid)
        if identity.is_alive() and psutil.Process() in process.parents():
            process.terminate()
            return True
    return False
