"""Starts the daemon loop, either as the daemon or temporarily for drills."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from autoops.config.root import OperatingMode
from autoops.context import Context, ProgressListener
from autoops.daemon import crash_recovery
from autoops.daemon.config_reloader import ConfigReloader
from autoops.daemon.console import ConsoleListener
from autoops.daemon.loop import DaemonLoop
from autoops.errors import AutoopsError
from autoops.home import Home
from autoops.incidents import alert_delivery
from autoops.model import RULES_CALLER
from autoops.skills.monitoring.check_runner import LOOP_LOCK
from autoops.state import heartbeat


def run_daemon(home: Home, *, last_good: bool, watch_only: bool) -> None:
    """Run until SIGINT or SIGTERM. Raise `AutoopsError` if a daemon already uses `home`."""
    reloader = ConfigReloader(home, last_good=last_good, watch_only=watch_only)
    # The loop runs a pending backup hook in a thread, so that it does not delay the checks.
    ctx = crash_recovery.open_recovered_context(home, reloader, run_hooks=False)
    ctx = replace(ctx, listener=ConsoleListener())
    with ctx.locks.acquire("resident", timeout_s=1) as is_acquired:
        if not is_acquired:
            last_heartbeat = heartbeat.get_last_heartbeat(ctx.store)
            pid_suffix = f" (process {last_heartbeat.process.pid})" if last_heartbeat else ""
            raise AutoopsError(f"autoops is already running{pid_suffix} for {ctx.home.data_dir}")
        loop = DaemonLoop(ctx, reloader, is_daemon=True)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: loop.stop())
        threading.excepthook = partial(_report_thread_failure, loop)
        loop.run()


def _report_thread_failure(loop: DaemonLoop, failure: threading.ExceptHookArgs) -> None:
    if failure.exc_value and failure.thread:
        loop.report_failure(f"thread {failure.thread.name}", failure.exc_value)


@contextmanager
def ensure_loop_running(ctx: Context) -> Iterator[None]:
    """Run the loop in a thread for the duration of the block, unless the daemon is running."""
    if ctx.read_only or ctx.locks.is_locked("resident"):
        yield
        return
    loop_ctx = replace(ctx, caller=RULES_CALLER, listener=ProgressListener())
    reloader = ConfigReloader(
        ctx.home, last_good=True, watch_only=ctx.config.mode is OperatingMode.WATCH
    )
    loop = DaemonLoop(loop_ctx, reloader, is_daemon=False)
    thread = threading.Thread(target=loop.run, name=LOOP_LOCK, daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.stop()
        thread.join()
        alert_delivery.flush_outbox(loop_ctx)
