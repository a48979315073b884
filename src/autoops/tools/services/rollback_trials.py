"""Restarts a service on candidate configurations, to find the fewest changes to revert."""

import time

from autoops.errors import HostError
from autoops.host.services import TRANSITIONAL_PHASES, UP_PHASES, ServicePhase
from autoops.tools.services import manual_stops
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.config_files import ConfigVersion
from autoops.tools.services.config_writer import ConfigWriter
from autoops.tools.services.probe import probe_service
from autoops.tools.services.rollback_search import (
    ConfigFileChange,
    find_minimal_subset,
    revert_changes,
)

_MAX_TRIAL_COUNT = 30
_MIN_SEARCH_TIMEOUT_S = 120.0
_KNOWN_GOOD_TRIAL_DURATION_S = 2.0
_MAX_TRIAL_DURATION_S = 30.0


class RollbackTrialRunner:
    def __init__(
        self,
        backend: ServiceBackend,
        writer: ConfigWriter,
        history: list[ConfigVersion],
        edited_version: ConfigVersion,
    ) -> None:
        self.trial_count = 0
        self.error_message = ""
        """Why the latest trial failed. Empty if it passed."""
        self.has_reached_limit = False
        self._backend, self._writer = backend, writer
        self._history, self._edited_version = history, edited_version
        self._latest_version_id = ""
        self._results = {edited_version.id: False}
        timeout_s = max(_MIN_SEARCH_TIMEOUT_S, 5 * backend.service.start_timeout)
        self._deadline_s = time.monotonic() + timeout_s

    def find_working_version(self, changes: list[ConfigFileChange]) -> ConfigVersion | None:
        """Return the version that is now on disk and running, or None if no trial passed."""

        def build_version(indexes: list[int]) -> ConfigVersion:
            return revert_changes(
                self._history, self._edited_version, [changes[i] for i in indexes]
            )

        def is_sufficient(indexes: list[int]) -> bool:
            version = build_version(indexes)
            cached_result = self._results.get(version.id)
            return self._run_trial(version) if cached_result is None else cached_result

        indexes = find_minimal_subset(len(changes), is_sufficient, self._may_continue)
        if indexes is None:
            return None
        version = build_version(indexes)
        return (
            version if version.id == self._latest_version_id or self._run_trial(version) else None
        )

    def _may_continue(self) -> bool:
        self.has_reached_limit = (
            self.trial_count >= _MAX_TRIAL_COUNT or time.monotonic() > self._deadline_s
        )
        return not self.has_reached_limit

    def _run_trial(self, version: ConfigVersion) -> bool:
        backend = self._backend
        self._writer.write(version)
        # A service that answers is not hung, so it gets its full time to stop.
        is_hung = backend.get_state().phase is ServicePhase.RUNNING and _is_unresponsive(backend)
        self.trial_count += 1
        manual_stops.clear_manual_stop(backend.ctx, backend.service.name)
        # An untested version is observed for longer, or its late failure would be attributed
        # to the wrong change.
        max_duration_s = (
            _MAX_TRIAL_DURATION_S
            if self._history[0].list_changed_paths(version)
            else _KNOWN_GOOD_TRIAL_DURATION_S
        )
        try:
            backend.restart(backend.service.start_timeout, is_hung=is_hung)
        except HostError as error:
            self.error_message = str(error)
        else:
            self.error_message = _wait_until_stable(
                backend, min(backend.service.stable_for, max_duration_s)
            )
        self._latest_version_id = version.id
        self._results[version.id] = not self.error_message
        return not self.error_message


def _wait_until_stable(backend: ServiceBackend, duration_s: float) -> str:
    """Return "" if the service is responsive `duration_s` after its start, or else the error."""
    service = backend.service
    start_s, run_id = time.monotonic(), backend.get_state().run_id
    while True:
        state, elapsed_s = backend.get_state(), time.monotonic() - start_s
        if (
            state.phase not in (*UP_PHASES, *TRANSITIONAL_PHASES)
            or state.phase is ServicePhase.RECOVERING
            or state.run_id != run_id
        ):
            return f"{service.name} {state.cause or 'died'}"
        if state.phase in UP_PHASES and elapsed_s >= duration_s and not _is_unresponsive(backend):
            return ""
        if elapsed_s > max(service.start_timeout, duration_s, _KNOWN_GOOD_TRIAL_DURATION_S):
            return f"{service.name} does not answer"
        time.sleep(0.05)


def _is_unresponsive(backend: ServiceBackend) -> bool:
    return backend.service.has_probe and probe_service(backend.service).is_unresponsive
