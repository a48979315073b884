"""Claude as investigator: it reads evidence, explains it, and may select one offered plan."""

import dataclasses
import socket
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from autoops.agents.registry import AnyTool
from autoops.base import claude_client
from autoops.claude import workspace
from autoops.claude.errors import ClaudeError
from autoops.claude.output_filter import OutputFilter, encode_json
from autoops.claude.tool_dispatcher import ToolDispatcher, list_read_only_tools
from autoops.codec import escape_control_characters
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.incidents import alert_delivery, alert_policy, repository
from autoops.model import AuditEntry, Caller, FrozenStruct, IncidentState
from autoops.skills.incident_response import responder
lazy from autoops.claude.session import run_session

MAX_QUESTION_LENGTH = 4000
_MAX_CALL_COUNT = 30


class _ExplanationResponse(FrozenStruct, frozen=True):
    explanation: Annotated[str, Meta(min_length=1, description="A few plain sentences.")]
    evidence: Annotated[list[str], Meta(description="The refs that support it, such as E2.")]


class DiagnosisResponse(_ExplanationResponse, frozen=True):
    plan: Annotated[str, Meta(description="The id of an offered plan to apply, if any.")] = ""


class Explanation(FrozenStruct, frozen=True):
    answer: str
    evidence: dict[str, str]
    """The summary of each cited tool result, by ref. Refs that no tool returned are dropped."""
    action: AuditEntry | None = None
    note: str = ""

    def format_lines(self) -> list[str]:
        citations = [f"[{ref}] {summary}" for ref, summary in self.evidence.items()]
        no_evidence_warning = "This cites none of the evidence, so treat it as a guess."
        return [*self.answer.splitlines(), *(citations or [no_evidence_warning])]


class _EvidenceDispatcher(ToolDispatcher):
    """Dispatches read-only tools, and gives each result a ref that the model can cite."""

    def __init__(self, ctx: Context, tools: Iterable[AnyTool]) -> None:
        super().__init__(ctx, tools, caller="claude", max_call_count=_MAX_CALL_COUNT)
        self.evidence_by_ref: dict[str, str] = {}

    def _run_tool(self, name: str, arguments: Any) -> dict[str, Any]:
        output, ref = super()._run_tool(name, arguments), f"E{len(self.evidence_by_ref) + 1}"
        self.evidence_by_ref[ref] = escape_control_characters(f"{name}: {output['summary']}")[:200]
        return {"ref": ref, **output}


def answer_question(ctx: Context, question: str) -> Explanation:
    """Ask Claude `question`. Only the usage record is written."""
    if not question.strip() or len(question) > MAX_QUESTION_LENGTH:
        raise AutoopsError(f"ask a question of 1 to {MAX_QUESTION_LENGTH:,} characters")
    prompt = f"The operator asks: {OutputFilter(ctx.config).filter_text(question)}"
    dispatcher = _EvidenceDispatcher(ctx, list_read_only_tools())
    return _request_explanation(ctx, "ask", prompt, dispatcher, _ExplanationResponse)[0]


def investigate_incident(ctx: Context, incident_id: str) -> Explanation:
    """Add Claude's explanation to the incident and send an alert.

    If the incident is escalated, also execute the offered plan that Claude selects.
    """
    ctx = dataclasses.replace(ctx, caller=Caller("claude:investigator"))
    incident_id = repository.get_incident(ctx, incident_id).id
    explanation, diagnosis = request_diagnosis(
        ctx, "investigate", incident_id, list_read_only_tools(), DiagnosisResponse
    )
    text = "\n".join(explanation.format_lines())
    incident = repository.update_incident(ctx, incident_id, lambda i: replace(i, explanation=text))
    ctx.log(f"incident {incident_id}, according to Claude: {explanation.answer}")
    if diagnosis.plan and incident.state is IncidentState.ESCALATED:
        try:
            explanation = replace(
                explanation, action=responder.execute_plan(ctx, incident_id, diagnosis.plan)
            )
        except AutoopsError as error:
            explanation = replace(
                explanation, note=f"the plan that Claude selected was not applied: {error}"[:300]
            )
            ctx.log(explanation.note)
    with ctx.locks.acquire(
        repository.get_response_lock_name(incident_id), timeout_s=30
    ) as is_acquired:
        if is_acquired:
            alert_policy.send_due_alert(ctx, repository.get_incident(ctx, incident_id))
    alert_delivery.flush_outbox(ctx)
    return explanation


def request_diagnosis[A: DiagnosisResponse](
    ctx: Context, purpose: str, incident_id: str, tools: Iterable[AnyTool], response_type: type[A]
) -> tuple[Explanation, A]:
    """Let Claude explain an incident with `tools`. Only the usage record is written."""
    dispatcher = _EvidenceDispatcher(ctx, tools)
    incident_details, _ = dispatcher.call("show-incident", {"id": incident_id})
    prompt = f"Explain this incident.\n{encode_json(incident_details)}"
    return _request_explanation(ctx, purpose, prompt, dispatcher, response_type)


def _request_explanation[A: _ExplanationResponse](
    ctx: Context, purpose: str, prompt: str, dispatcher: _EvidenceDispatcher, response_type: type[A]
) -> tuple[Explanation, A]:
    claude_client.find_executable(ctx)
    ctx.listener.on_progress("Claude is reading the evidence")
    prompt = f"It is {ctx.now().wall} on {socket.gethostname()}.\n{prompt}"
    main_agent = workspace.build_investigator(ctx)
    try:
        response = run_session(
            ctx,
            purpose,
            prompt,
            main_agent=main_agent,
            dispatcher=dispatcher,
            response_type=response_type,
        )
    except ClaudeError as error:
        raise type(error)(f"Claude failed: {error}") from None
    cited_refs = {ref.strip("[] ").upper() for ref in response.evidence}
    evidence = {
        ref: summary for ref, summary in dispatcher.evidence_by_ref.items() if ref in cited_refs
    }
    answer = OutputFilter(ctx.config).filter_text(response.explanation, 2000)
    return Explanation(answer, evidence), response
