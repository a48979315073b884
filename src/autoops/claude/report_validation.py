"""Validates the agents' reports against their schema. The client validates only the Lead's."""

import re
from typing import Any

import claude_agent_sdk as sdk
from claude_agent_sdk.types import HookEvent

from autoops import codec
from autoops.claude.workspace import AgentReport
from autoops.model import Status

_INVALID_REPORT_PLACEHOLDER = AgentReport(
    Status.UNKNOWN, "the agent returned no report that matches the schema"
)


def build_hooks() -> dict[HookEvent, list[sdk.HookMatcher]]:
    """Return hooks that let an agent retry an invalid report once, and then replace it."""
    return {
        "SubagentStop": [sdk.HookMatcher(hooks=[_request_retry])],
        "PostToolUse": [sdk.HookMatcher("Agent", hooks=[_replace_invalid_report])],
    }


async def _request_retry(event: Any, *_: object) -> sdk.HookJSONOutput:
    if event["stop_hook_active"] or not (
        validation_error := _get_validation_error(event.get("last_assistant_message", ""))
    ):
        return {}
    reason = (
        f"Your report does not match its schema ({validation_error}). Send the JSON object alone."
    )
    return {"decision": "block", "reason": reason}


async def _replace_invalid_report(event: Any, *_: object) -> sdk.HookJSONOutput:
    """Replace an invalid report, including that of an agent with no turns left to retry."""
    response = event["tool_response"]
    if not _get_validation_error("".join(block["text"] for block in response["content"])):
        return {}
    replacement = {
        **response,
        "content": [{"type": "text", "text": codec.encode(_INVALID_REPORT_PLACEHOLDER)}],
    }
    return {
        "hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": replacement}
    }


def _get_validation_error(text: str) -> str:
    """Return why `text` is invalid, or "". Accept a code fence, to save another request."""
    fence_match = re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL)
    try:
        codec.decode(fence_match[1] if fence_match else text, AgentReport)
    except (ValueError, RecursionError) as error:
        return str(error)[:200]
    return ""
