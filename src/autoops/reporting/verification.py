"""Lists when restores, alerts and drills were last verified on this machine."""

from collections.abc import Iterator

import msgspec

from autoops.context import Context
from autoops.model import FrozenStruct
from autoops.reporting.overview import list_backup_jobs
from autoops.state import proofs, receiver_proofs
from autoops.state.drill_lease import CANARY_PREFIX
from autoops.state.drill_results import DrillResult
from autoops.tools.alerts.outbox import list_receivers
from autoops.tools.backups.records import RestoreTestRun
from autoops.tools.faults.registry import FAULTS
from autoops.units import Duration, Timestamp

_MAX_RECORD_COUNT = 2000


class Verification(FrozenStruct, frozen=True):
    kind: str
    """`restore`, `alert` or `drill`."""
    subject: str
    claim: str
    at: Timestamp | None
    """The time of the last successful verification, or None if there was none."""
    later_failure: str = msgspec.field(default="", name="since_failed")
    """The failure of a later attempt, which overrides the earlier success."""

    @property
    def is_verified(self) -> bool:
        return self.at is not None and not self.later_failure


def list_verifications(ctx: Context) -> list[Verification]:
    delivered_at = ctx.store.outbox.get_last_delivery_time()
    return [
        *_generate_restore_verifications(ctx),
        Verification("alert", "alerts", "an alert reaches a receiver", delivered_at),
        *_generate_receiver_verifications(ctx),
        *_generate_drill_verifications(ctx),
        *_generate_service_verifications(ctx),
    ]


def _generate_restore_verifications(ctx: Context) -> Iterator[Verification]:
    restore_tests = ctx.store.records.list_latest(RestoreTestRun, _MAX_RECORD_COUNT)
    configured_jobs = [
        job.name for job in ctx.config.backups if not job.name.startswith(CANARY_PREFIX)
    ]
    jobs = dict.fromkeys(
        [*configured_jobs, *list_backup_jobs(ctx), *(t.job for t in restore_tests)]
    )
    for job in jobs or ["autoops"]:
        job_tests = [restore_test for restore_test in restore_tests if restore_test.job == job]
        passed_at = max(
            (restore_test.at for restore_test in job_tests if restore_test.passed), default=None
        )
        failure = job_tests[-1].detail if job_tests and not job_tests[-1].passed else ""
        limitation = next((test.limitation for test in reversed(job_tests) if test.passed), "")
        claim = f"the backup {job} restores" + (limitation and f" ({limitation})")
        yield Verification("restore", job, claim, passed_at, failure)


def _generate_receiver_verifications(ctx: Context) -> Iterator[Verification]:
    """Yield a verification for each receiver that the `alert_path` drill has tested."""
    for receiver in list_receivers(ctx.config):
        if proof := receiver_proofs.get_proof(ctx, receiver.key):
            claim = f"{receiver.label} accepts the largest alert"
            passed_at = None if proof.failure else proof.at
            yield Verification("alert", receiver.label, claim, passed_at, proof.failure)


def _generate_drill_verifications(ctx: Context) -> Iterator[Verification]:
    """Yield a verification for each fault; in scope `host`, only if it has a scored run."""
    results = ctx.store.records.list_latest(DrillResult, _MAX_RECORD_COUNT)
    scored_results = [r for r in results if r.is_scored and not r.service]
    for fault in FAULTS:
        for scope, scope_label in (("canary", "on a canary"), ("host", "on the host itself")):
            fault_results = [r for r in scored_results if (r.fault, r.scope) == (fault, scope)]
            if fault_results or scope == "canary":
                passed_at = max((r.at for r in fault_results if not r.is_failure), default=None)
                failure = (
                    f"{fault_results[-1].outcome}: {fault_results[-1].reason}"
                    if fault_results and fault_results[-1].is_failure
                    else ""
                )
                yield (
                    Verification(
                        "drill",
                        fault,
                        f"the drill {fault} passes {scope_label}",
                        passed_at,
                        failure,
                    )
                )


def _generate_service_verifications(ctx: Context) -> Iterator[Verification]:
    """Yield a verification for each fault that a service was drilled with."""
    for result in (proof.result for proof in proofs.list_proofs(ctx)):
        claim = f"the drill {result.fault} passes on {result.service}"
        if result.is_failure:
            failure = f"{result.outcome}: {result.reason}"
            yield Verification("drill", result.title, claim, None, failure)
        else:
            if result.downtime_s is not None:
                claim += f", with a downtime of {Duration(result.downtime_s)}"
            yield Verification("drill", result.title, claim, result.at)
