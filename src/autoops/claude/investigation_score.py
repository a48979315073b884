"""Scores the investigator on canary faults whose cause is known."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from autoops.claude import investigation
from autoops.claude.drill_mask import DrillMask
from autoops.claude.errors import ClaudeError, ModelError
from autoops.claude.known_causes import KNOWN_CAUSES, AnswerKey, CauseKind
from autoops.claude.output_filter import OutputFilter
from autoops.claude.tool_dispatcher import list_read_only_tools
from autoops.codec import escape_control_characters
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.model import FrozenStruct
from autoops.skills.drills import setup, teardown, unrepaired_fault
from autoops.state.claude_usage import ClaudeUsageRecord
from autoops.state.drill_lease import DrillLease
from autoops.tools.faults.base import UndoRecord
from autoops.units import MINUTE

_PURPOSE = "score"
_TOOL_TIME_S = 5 * MINUTE
"""Added to the lease, because `claude.deadline` excludes the time in tools."""
_CULPRIT_DESCRIPTION = (
    "The one object at fault, and no alternatives: a process by its pid or service name (also one"
    " that was killed), a file or directory by its path, a configuration line, or a dependency."
)


class InvestigationOutcome(StrEnum):
    CORRECT = "correct"
    WRONG = "wrong"
    UNAVAILABLE = "unavailable"
    """Claude could not be used, so nothing was scored."""
    SKIPPED = "skipped"
    """The fault could not be injected, detected or kept active, so nothing was scored."""


class Cause(FrozenStruct, frozen=True):
    kind: CauseKind
    culprit: str


class InvestigationScore(FrozenStruct, frozen=True):
    fault: str
    outcome: InvestigationOutcome
    reason: str = ""
    """Why the outcome is not `correct`, and any residue."""
    expected: Cause | None = None
    answer: Cause | None = None
    explanation: str = ""
    cost_usd: float = 0.0
    duration_s: float = 0.0
    """The duration of the Claude session, including its tools."""
    clean: bool = True

    @property
    def is_scored(self) -> bool:
        return self.outcome in (InvestigationOutcome.CORRECT, InvestigationOutcome.WRONG)


class _CauseResponse(investigation.DiagnosisResponse, frozen=True, kw_only=True):
    cause: Annotated[CauseKind, Meta(description="The most specific kind of root cause.")]
    culprit: Annotated[str, Meta(description=_CULPRIT_DESCRIPTION, max_length=300)]


def score_investigations(ctx: Context, faults: Sequence[str]) -> Iterator[InvestigationScore]:
    """Yield a score for each of `faults`. Inject no fault after an outage or a halt."""
    halted_at, score = teardown.get_last_halt_time(ctx), None
    for fault in faults:
        if score and score.outcome is InvestigationOutcome.UNAVAILABLE:
            yield InvestigationScore(fault, score.outcome, f"not started: {score.reason}")
        elif teardown.get_last_halt_time(ctx) != halted_at:
            yield InvestigationScore(fault, InvestigationOutcome.SKIPPED, "the run was halted")
        else:
            yield (score := _score_fault(ctx, fault))


def _score_fault(ctx: Context, fault: str) -> InvestigationScore:
    if fault not in KNOWN_CAUSES:
        return InvestigationScore(fault, InvestigationOutcome.SKIPPED, "its cause is not listed")
    try:
        lease = unrepaired_fault.acquire_lease(
            ctx, fault, ctx.config.claude.deadline + _TOOL_TIME_S
        )
    except (AutoopsError, OSError) as error:
        return InvestigationScore(fault, InvestigationOutcome.SKIPPED, format_error(error))
    try:
        score = _investigate_fault(ctx, lease)
    except (AutoopsError, OSError) as error:
        score = InvestigationScore(fault, InvestigationOutcome.SKIPPED, format_error(error))
    finally:
        residue = unrepaired_fault.revert_fault(ctx, lease)
    if not residue:
        return score
    return replace(score, clean=False, reason="; ".join(filter(None, (score.reason, residue))))


def _investigate_fault(ctx: Context, lease: DrillLease) -> InvestigationScore:
    incident, pid = unrepaired_fault.open_incident(ctx, lease)
    mask = DrillMask(ctx, UndoRecord.from_lease(lease).sandbox)
    answer_key = AnswerKey(
        KNOWN_CAUSES[lease.fault],
        mask.service_name,
        pid,
        mask.directory,
        subject=mask.mask_text(incident.finding.subject),
        summary=mask.mask_text(incident.finding.summary),
    )
    started_at = ctx.now()
    score = _request_answer(ctx, lease.fault, incident.id, mask, answer_key)
    usage = ctx.store.records.list_since(ClaudeUsageRecord, started_at.wall - 0.001)
    if reason := setup.get_abort_reason(ctx, lease):
        score = replace(score, outcome=InvestigationOutcome.SKIPPED, reason=reason)
    return replace(
        score,
        expected=Cause(answer_key.cause.kind, " or ".join(answer_key.list_culprits())),
        cost_usd=round(sum(call.usd for call in usage if call.purpose == _PURPOSE), 6),
        duration_s=round(ctx.now().seconds_since(started_at), 3),
    )


def _request_answer(
    ctx: Context, fault: str, incident_id: str, mask: DrillMask, answer_key: AnswerKey
) -> InvestigationScore:
    tools = map(mask.wrap_tool, list_read_only_tools())
    try:
        explanation, response = investigation.request_diagnosis(
            ctx, _PURPOSE, incident_id, tools, _CauseResponse
        )
    except ModelError as error:
        return InvestigationScore(fault, InvestigationOutcome.WRONG, str(error))
    except ClaudeError as error:
        return InvestigationScore(fault, InvestigationOutcome.UNAVAILABLE, str(error))
    culprit = escape_control_characters(OutputFilter(ctx.config).filter_text(response.culprit))
    reason = answer_key.find_error(response.cause, response.culprit)
    return InvestigationScore(
        fault,
        InvestigationOutcome.WRONG if reason else InvestigationOutcome.CORRECT,
        reason,
        answer=Cause(response.cause, culprit),
        explanation=explanation.answer,
    )
