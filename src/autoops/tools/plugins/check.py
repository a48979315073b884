"""`[[check]]`: runs each plugin in a background thread, at its own interval."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace

from autoops.base.background import BackgroundTask
from autoops.base.check import Check
from autoops.base.report_builder import ReportBuilder
from autoops.codec import encode
from autoops.config.plugins import MAX_TIMEOUT_S, PluginConfig
from autoops.context import Context
from autoops.model import CheckReport, Finding, FrozenStruct, Instant, Status
from autoops.tools.plugins.runner import MAX_SERIES_COUNT, PluginResult, run_plugin

_STORE_KEY = "plugins:runs"
_KILL_TIMEOUT_S = 5.0  # to kill a plugin that timed out
_MIN_INTERVAL_RATIO = 0.9  # a cycle that starts slightly early must not skip a whole interval


class PluginRun(FrozenStruct, frozen=True):
    ended_at: Instant = msgspec.field(name="ended")
    command_checksum: int = msgspec.field(name="command")
    """A checksum, since the arguments may hold a password."""
    result: PluginResult = msgspec.field(name="verdict")


@dataclass
class _PluginState:
    plugin: PluginConfig
    latest_run: PluginRun | None
    interval_s: float
    task: BackgroundTask[PluginResult] | None = None
    is_outdated: bool = False
    """A repair ended after `task` started, so the result of `task` is discarded."""
    series_labels: set[str] = field(default_factory=set)

    def get_delay_s(self, now: Instant) -> float:
        return (
            self.interval_s - now.seconds_since(self.latest_run.ended_at)
            if self.latest_run
            else 0.0
        )


class PluginsCheck(Check):
    name = "plugins"
    config_fields = ("plugins",)
    timeout_s = MAX_TIMEOUT_S + 3 * _KILL_TIMEOUT_S  # a one-shot run waits for its plugins

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._wake: Callable[[], None] | None = None
        # `autoops check` must show the current state, so it reuses no stored run.
        stored_runs = (
            {} if ctx.read_only else ctx.store.key_value.get(_STORE_KEY, dict[str, PluginRun]) or {}
        )
        self._states: dict[str, _PluginState] = {}
        for plugin in ctx.config.plugins:
            run = stored_runs.get(plugin.name)
            latest_run = run if run and _is_run_reusable(run, plugin, ctx.now()) else None
            self._states[plugin.name] = _PluginState(plugin, latest_run, plugin.interval)

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def get_interval_s(self) -> float:
        now = self.ctx.now()
        delays_s = (state.get_delay_s(now) for state in self._states.values() if not state.task)
        return max(0.01, min([_KILL_TIMEOUT_S, *delays_s]))

    def run_check(self) -> CheckReport:
        builder = ReportBuilder(self.name, self.ctx.now(), self._wake)
        for state in self._states.values():
            if not state.task and state.get_delay_s(builder.now) <= 0:
                state.task = BackgroundTask(partial(run_plugin, self.ctx, state.plugin), self._wake)
                state.is_outdated = False
        for state in self._states.values():
            self._collect_result(state, builder)
            _add_to_report(state, builder)
        passing_count = len(self._states) - len(builder.findings) - len(builder.pending)
        builder.summary_parts.append(f"{passing_count} of {len(self._states)} OK")
        builder.summary_parts += [
            f"{name} has history for only {MAX_SERIES_COUNT} of its labels"
            for name, state in self._states.items()
            if state.latest_run and len(state.latest_run.result.perfdata) > MAX_SERIES_COUNT
        ]
        if not self._wake:
            self._save_runs()
        return builder.build()

    def invalidate_cache(self, subject: str) -> None:
        if state := self._states.get(subject):
            # A repair may take effect late, so rerun the plugin with exponential backoff.
            state.latest_run, state.is_outdated, state.interval_s = None, True, 1.0

    def close(self) -> None:
        self._save_runs()

    def _collect_result(self, state: _PluginState, builder: ReportBuilder) -> None:
        if not state.task:
            return
        plugin, timeout_s = state.plugin, state.plugin.timeout + _KILL_TIMEOUT_S
        if state.task.is_done(max_age_s=0 if builder.wake else timeout_s):
            task, state.task = state.task, None
            if state.is_outdated:
                return
            result = task.get_result()
        elif builder.wake and state.task.age_s < timeout_s:
            return
        else:
            result = PluginResult(
                Status.UNKNOWN,
                f"{plugin.command[0]} cannot be killed; it may be blocked on disk I/O",
            )
        state.latest_run = PluginRun(self.ctx.now(), _compute_checksum(plugin), result)
        state.interval_s = min(2 * state.interval_s, plugin.interval)
        for label, value in result.perfdata.items():
            if label in state.series_labels or len(state.series_labels) < MAX_SERIES_COUNT:
                state.series_labels.add(label)
                builder.samples[f"plugin:{plugin.name}:{label}"] = value

    def _save_runs(self) -> None:
        runs = {name: state.latest_run for name, state in self._states.items() if state.latest_run}
        self.ctx.store.key_value.put(_STORE_KEY, runs)


def _is_run_reusable(run: PluginRun, plugin: PluginConfig, now: Instant) -> bool:
    """Return whether a stored `run` can replace a new one.

    A failure of a plugin with a repair command cannot: another process may have repaired it.
    """
    return (
        run.command_checksum == _compute_checksum(plugin)
        and run.ended_at.boot_id == now.boot_id
        and now.seconds_since(run.ended_at) < _MIN_INTERVAL_RATIO * plugin.interval
        and (run.result.status is Status.OK or not plugin.repair_command)
    )


def _compute_checksum(plugin: PluginConfig) -> int:
    return zlib.crc32(encode(plugin.command).encode())


def _add_to_report(state: _PluginState, builder: ReportBuilder) -> None:
    name = state.plugin.name
    if not state.latest_run:
        builder.pending.append(name)
        return
    result = state.latest_run.result
    row = {"name": name, "status": result.status, "output": result.first_line}
    builder.details.setdefault("plugins", []).append(row | {"perfdata": result.perfdata})
    output = f"{result.first_line}\n{result.detail}".strip()
    evidence = {"output": output, "perfdata": result.perfdata}
    if result.status is Status.UNKNOWN:
        finding = Finding.create_unknown(builder.check, name, result.summary)
        builder.findings.append(replace(finding, evidence=evidence))
    elif result.status is not Status.OK:
        summary = f"{name}: {result.summary}"
        finding = Finding(builder.check, name, "plugin_failed", result.status, summary, evidence)
        builder.findings.append(finding)
