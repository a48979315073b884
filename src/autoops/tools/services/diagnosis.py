"""Adds the likely cause to the finding about a service that has failed."""

from contextlib import suppress

from msgspec.structs import replace

from autoops.errors import AutoopsError
from autoops.host import process_tree
from autoops.host.services import ServiceState
from autoops.model import Finding, Instant
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services import config_versions
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.config_versions import ConfigEdit
from autoops.units import format_count

_CACHE_TTL_S = 1.0
_LOG_FLUSH_DELAY_S = 3.0
"""After this delay, the system log has all the output of a process that exited."""
_MAX_SNAPSHOT_COUNT = 5
_EXIT_KINDS = ("crashed", "job_failed")


class FailureDiagnosis:
    """Collects and caches the evidence for one failed run."""

    def __init__(self, backend: ServiceBackend, now: Instant) -> None:
        self._backend, self._created_at = backend, now
        self._collected_at: Instant | None = None
        self._last_error = ""
        self._edit: ConfigEdit | None = None
        self._unloaded_edit: ConfigEdit | None = None

    def annotate_finding(self, finding: Finding, state: ServiceState, now: Instant) -> Finding:
        if not self._collected_at or now.seconds_since(self._collected_at) >= _CACHE_TTL_S:
            self._collect_evidence(finding, state, now)
        summary, processes = finding.summary, None
        if finding.kind == "hung":
            pids = self._backend.list_pids(state)[:_MAX_SNAPSHOT_COUNT]
            processes = [process_tree.snapshot_process(pid) for pid in pids]
        evidence = ServiceEvidence(last_error=self._last_error, processes=processes)
        finding = evidence.add_to_finding(finding)
        if edit := self._edit:
            summary += f" after an edit to {edit.paths[0]}"
            if other_paths := edit.paths[1:]:
                summary += f" and {format_count(len(other_paths), 'other file')}"
            finding = edit.mark_as_cause(finding)
        elif self._unloaded_edit:  # a restart would load it, so it needs approval
            finding = self._unloaded_edit.evidence.add_to_finding(finding)
        if self._last_error and finding.kind in _EXIT_KINDS and not state.was_killed:
            summary += f": {self._last_error}"
        return replace(finding, summary=summary)

    def _collect_evidence(self, finding: Finding, state: ServiceState, now: Instant) -> None:
        backend = self._backend
        # Reading the log takes longer than a restart, and cannot explain a kill.
        is_urgent = state.was_killed and not self._collected_at
        is_log_complete = (
            self._collected_at
            and self._collected_at.seconds_since(self._created_at) >= _LOG_FLUSH_DELAY_S
        )
        if (
            not is_urgent
            and not is_log_complete
            and (finding.kind in _EXIT_KINDS or not self._collected_at)
        ):
            self._last_error = backend.find_last_error(
                state, or_last_line=finding.kind in _EXIT_KINDS
            )
        self._collected_at, self._edit, self._unloaded_edit = now, None, None
        if finding.kind not in ("crashed", "hung"):  # only these kinds can lead to a rollback
            return
        with suppress(AutoopsError, OSError):
            self._edit = config_versions.find_unverified_edit(backend.ctx, backend.service, state)
            if finding.kind == "hung" and not self._edit:
                self._unloaded_edit = config_versions.find_edit(backend.ctx, backend.service)
