"""The main loop of the daemon. Blocking work runs in other threads, so a heartbeat shows health."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

from autoops import __version__, guard
from autoops.base.background import BackgroundTaskGroup
from autoops.config.root import OperatingMode
from autoops.context import Context
from autoops.daemon import investigation_trigger
from autoops.daemon.check_worker import CheckWorker
from autoops.daemon.config_reloader import ConfigReloader
from autoops.daemon.metrics_textfile import MetricsTextfileWriter
from autoops.daemon.scheduler import CycleScheduler
from autoops.daemon.timer_coalescing import align_timeout
from autoops.errors import AutoopsError, StoreError, format_error
from autoops.host import allocator, local_notify, paths, process_identity
from autoops.host.directory_events import DirectoryWatcher
from autoops.incidents import alert_delivery
from autoops.model import Status
from autoops.skills.daily_ops import retention
from autoops.skills.drills.reaper import end_abandoned_drill, has_abandoned_drill
from autoops.skills.infra_review import command_services
from autoops.skills.monitoring import check_runner, detection
from autoops.state import backup_hooks, heartbeat, internal_errors
from autoops.tools import registry
from autoops.units import MINUTE
lazy from autoops.daemon.backup_scheduler import BackupScheduler
lazy from autoops.skills.daily_ops import hook_recovery

TICK_INTERVAL_S = 1.0
_IDLE_TICK_INTERVAL_S = 5.0
"""Applies after `_IDLE_AFTER_S` without a wake-up, if events report configuration edits."""
_IDLE_AFTER_S = 10.0
_SHUTDOWN_TIMEOUT_S = 5.0


class DaemonLoop:
    def __init__(self, ctx: Context, reloader: ConfigReloader, *, is_daemon: bool) -> None:
        """Without `is_daemon`, the loop only serves drills, and runs no scheduled cycles."""
        self.ctx = replace(ctx, config=reloader.config)
        self._reloader, self._is_daemon = reloader, is_daemon
        self._started_at, self._store_file = ctx.now(), ctx.store.opened_file
        self._tasks = BackgroundTaskGroup(self.report_failure)
        self._response_tasks = BackgroundTaskGroup(self.report_failure)
        """A separate group, so that slow repairs cannot block a delivery or a reload."""
        self._scheduler = CycleScheduler(
            self._started_at, self._tasks, watch_only=reloader.watch_only
        )
        self._backup_scheduler: BackupScheduler | None = None
        self._textfile_writer = MetricsTextfileWriter(self._tasks)
        self._workers: dict[str, CheckWorker] = {}
        self._wake_queue: SimpleQueue[None] = SimpleQueue()
        self._next_run_at: dict[str, float] = {}
        self._heartbeat_state: object = None
        self._services_started_ctx: Context | None = None
        """The last context whose `command` services have been started."""
        self._workers_synced_ctx: Context | None = None
        """The last context for which every enabled check has been given a worker."""
        self._config_data = reloader.data
        self._internal_error: internal_errors.InternalError | None = None
        self._idle_tick_interval_s, self._woken_at = TICK_INTERVAL_S, time.monotonic()
        self._needs_heap_trim = self._is_stopping = False

    def stop(self) -> None:
        """Request a shutdown. This is safe in a signal handler."""
        self._is_stopping = True
        self._wake()

    def report_failure(self, operation: str, error: BaseException) -> None:
        """Log an exception from another thread. If it is a bug, record it for the `self` check."""
        self._log_warning(f"{operation} failed: {format_error(error)}")
        with suppress(StoreError):
            internal_errors.record_if_internal(self.ctx, operation, error)
        self._wake()

    def run(self) -> None:
        local_notify.notify_supervisor("READY=1")
        while not self._is_stopping:  # the loop of a `drill` command may hold the lock for a while
            local_notify.notify_supervisor("WATCHDOG=1")
            with self.ctx.locks.acquire(
                check_runner.LOOP_LOCK, timeout_s=TICK_INTERVAL_S
            ) as is_acquired:
                if is_acquired:
                    with self._watch_config_files():
                        self._run_ticks()

    @contextmanager
    def _watch_config_files(self) -> Iterator[None]:
        """Wake the loop when the file or a fragment changes. Without events, the ticks poll."""
        home = self.ctx.home
        config_paths = (str(home.config_file), str(home.fragments_dir))

        def on_change(changed: set[str] | None) -> None:
            if changed is None or any(path.startswith(config_paths) for path in changed):
                self._wake()

        with ExitStack() as stack:
            with suppress(OSError):
                paths.create_private_directory(home.fragments_dir)
                events = DirectoryWatcher(on_change)
                stack.callback(events.close)
                events.watch(str(home.fragments_dir))
                if events.watch(str(home.config_dir)):
                    self._idle_tick_interval_s = max(
                        TICK_INTERVAL_S, min(_IDLE_TICK_INTERVAL_S, _get_watchdog_timeout_s() // 3)
                    )
            yield

    def _run_ticks(self) -> None:
        self._reloader.save_last_good(self.ctx)
        mode = " only, and repairs nothing" if self.ctx.config.mode is OperatingMode.WATCH else ""
        names = (
            name for name in check_runner.get_enabled_checks(self.ctx.config) if name != "self"
        )
        self.ctx.log(f"autoops {__version__} is watching{mode}: {', '.join(names)}")
        try:
            while not self._is_stopping:
                try:
                    self._tick()
                except (AutoopsError, OSError) as error:
                    self._run_periodically(
                        MINUTE, "tick error", partial(self._log_warning, format_error(error))
                    )
                self._wait_for_wakeup()
        finally:
            self._shut_down()

    def _wait_for_wakeup(self) -> None:
        """Wait for a wake-up or the next tick. Release freed memory on the first idle tick."""
        is_idle = time.monotonic() - self._woken_at > _IDLE_AFTER_S
        try:
            self._wake_queue.get(
                timeout=align_timeout(self._idle_tick_interval_s if is_idle else TICK_INTERVAL_S)
            )
            self._needs_heap_trim, self._woken_at = True, time.monotonic()
        except Empty:
            if self._needs_heap_trim:
                self._needs_heap_trim = False
                gc.collect()
                allocator.trim_heap()

    def _tick(self) -> None:
        local_notify.notify_supervisor("WATCHDOG=1")
        # A replaced store may have lost the records of the `command` services.
        if self._reloader.refresh() or self.ctx.store.opened_file != self._store_file:
            self._store_file = self.ctx.store.opened_file
            self.ctx = replace(self.ctx, config=self._reloader.config)
            self._reloader.save_last_good(self.ctx)
        ctx = self.ctx
        # Start the `command` services first, so that no check reports one as missing.
        if self._services_started_ctx is not ctx:
            self._tasks.start(
                "start command services",
                partial(self._start_command_services, ctx),
                on_done=self._wake,
            )
        elif self._workers_synced_ctx is not ctx:
            self._sync_workers(ctx)
        for worker in self._workers.values():
            worker.report_timeout()
        self._wake_on_internal_error(ctx)
        if has_abandoned_drill(ctx):
            self._tasks.start(
                "end abandoned drill", partial(end_abandoned_drill, ctx), on_done=self._wake
            )
        for receiver in alert_delivery.list_due_receivers(ctx):
            self._tasks.start(
                receiver.label, partial(alert_delivery.deliver_backlog, ctx, receiver), self._wake
            )
        self._run_periodically(heartbeat.HEARTBEAT_INTERVAL_S, "maintenance", self._run_maintenance)
        if self._is_daemon:
            self._scheduler.tick(ctx)
            self._tick_backups(ctx)
            self._textfile_writer.tick(ctx)
            investigation_trigger.start_if_pending(ctx, self._tasks)
            if ctx.config.notify.heartbeat:
                start_ping = partial(
                    self._tasks.start, "heartbeat", partial(alert_delivery.send_heartbeat, ctx)
                )
                self._run_periodically(
                    ctx.config.notify.heartbeat_interval, "heartbeat", start_ping
                )
        self._record_heartbeat()

    def _tick_backups(self, ctx: Context) -> None:
        if backup_hooks.list_abandoned_jobs(ctx):
            self._tasks.start("backup hooks", partial(hook_recovery.run_abandoned_hooks, ctx))
        if any(job.schedule for job in ctx.config.backups):
            self._backup_scheduler = self._backup_scheduler or BackupScheduler(self._tasks)
            if self._backup_scheduler.start_due_jobs(ctx) < 2 * _IDLE_TICK_INTERVAL_S:
                self._woken_at = time.monotonic()  # an idle tick would start the job late

    def _wake_on_internal_error(self, ctx: Context) -> None:
        """Wake the `self` check if any process has recorded a new internal error."""
        error = internal_errors.get_recent_error(ctx)
        if error != self._internal_error and (worker := self._workers.get("self")):
            self._internal_error = error
            worker.wake()

    def _start_command_services(self, ctx: Context) -> None:
        try:
            command_services.start_commands(ctx)
            if ctx.config.services:  # import now, so that the first repair is not delayed
                registry.get_playbook("services")
        finally:
            self._services_started_ctx = ctx

    def _sync_workers(self, ctx: Context) -> None:
        """Start, replace or stop workers to match `ctx`. A new one waits for the old one's lock."""
        enabled_checks = check_runner.get_enabled_checks(ctx.config)
        is_edited, self._config_data = self._reloader.data != self._config_data, self._reloader.data
        for name in registry.MONITORING_CHECKS:
            worker = self._workers.get(name)
            if worker and name in enabled_checks and worker.matches_config(ctx):
                worker.ctx = ctx
                if is_edited:
                    worker.reschedule_responses()
                elif name == "self":  # the edit may be invalid
                    worker.wake()
                continue
            if worker:
                self._workers.pop(name).stop()
            if name in enabled_checks:
                self._workers[name] = CheckWorker(name, ctx, self._response_tasks, self._wake)
            else:
                self._tasks.start(f"remove check {name}", partial(self._remove_check, name))
        self._workers_synced_ctx = ctx

    def _remove_check(self, name: str) -> None:
        with self.ctx.locks.acquire(
            check_runner.get_check_lock_name(name), timeout_s=_SHUTDOWN_TIMEOUT_S
        ):
            if name not in self._workers:  # the check may have been enabled again meanwhile
                detection.remove_check_state(self.ctx, name)

    def _run_maintenance(self) -> None:
        self._heartbeat_state = None
        self.ctx.store.recover()
        guard.mark_orphaned_entries(self.ctx)
        if retention.is_overdue(self.ctx):
            self._tasks.start(
                "retention", partial(retention.enforce_retention_if_overdue, self.ctx)
            )
        allocator.trim_heap()

    def _record_heartbeat(self, *, stopped: bool = False) -> None:
        is_ready = self._workers_synced_ctx is self.ctx and all(
            worker.is_ready for worker in self._workers.values()
        )
        state = (
            is_ready,
            self._reloader.fragments,
            self.ctx.config,
            self.ctx.store.degraded_reason,
            stopped,
        )
        if state == self._heartbeat_state:
            return
        self._heartbeat_state = state
        new_heartbeat = heartbeat.DaemonHeartbeat(
            process=process_identity.get_own_identity(),
            started_at=self._started_at,
            at=self.ctx.now(),
            version=__version__,
            watch_only=self.ctx.config.mode is OperatingMode.WATCH,
            ready=is_ready,
            fragments=self._reloader.fragments,
            receiver_count=len(self.ctx.config.notify.receivers),
            stopped=stopped,
        )
        heartbeat.save_heartbeat(self.ctx.store, new_heartbeat)

    def _run_periodically(
        self, interval_s: float, name: str, function: Callable[[], object]
    ) -> None:
        if (now := time.monotonic()) >= self._next_run_at.get(name, 0.0):
            self._next_run_at[name] = now + interval_s
            function()

    def _log_warning(self, text: str) -> None:
        self.ctx.log(text, Status.WARNING)

    def _wake(self) -> None:
        self._wake_queue.put(None)

    def _shut_down(self) -> None:
        local_notify.notify_supervisor("STOPPING=1")
        for worker in self._workers.values():
            worker.stop()
        if self._is_daemon and backup_hooks.list_pending_jobs(self.ctx):
            hook_recovery.interrupt_own_backups(self.ctx)
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_S
        for worker in self._workers.values():
            worker.join(deadline - time.monotonic())
        for tasks in (self._response_tasks, self._tasks):
            tasks.join(deadline - time.monotonic())
        self._record_heartbeat(stopped=True)
        self.ctx.log("autoops has stopped watching")


def _get_watchdog_timeout_s() -> float:
    """Return how long systemd waits for a watchdog notification."""
    return int(os.environ.get("WATCHDOG_USEC") or 60_000_000) / 1e6
