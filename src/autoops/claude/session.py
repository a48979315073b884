"""Runs one restricted Claude Code session, with a budget and a timeout.

The tools run in this process and are served over the client's pipes. The client therefore needs
none of autoops's secrets, no port is opened, and stopping the client never interrupts an action.
"""

import logging
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import anyio
import claude_agent_sdk as sdk
import msgspec

from autoops import codec
from autoops.base import claude_client
from autoops.claude import report_validation
from autoops.claude.errors import ClaudeError, ModelError
from autoops.claude.output_filter import OutputFilter
from autoops.claude.server import build_schema, create_server
from autoops.claude.tool_dispatcher import SERVER_NAME, ToolDispatcher, get_mcp_tool_name
from autoops.claude.workspace import SUBAGENT_ENVIRONMENT, AgentSpec
from autoops.context import Context
from autoops.errors import format_error
from autoops.host import paths
from autoops.redact import redact
from autoops.state import claude_usage
from autoops.units import DAY

_RESTRICTED_ENVIRONMENT = {
    **SUBAGENT_ENVIRONMENT,
    "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1",  # the Lead could otherwise select a costlier model
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",  # the home directory may be in a Git repository
    # Each tool has its own timeout, and a backup can produce no output for hours.
    "MCP_TOOL_TIMEOUT": str(DAY * 1000),
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": str(DAY * 1000),
}
_INTERRUPT_TIMEOUT_S = 3.0
"""How long an interrupted client has to report its cost."""
_LOGIN_ADVICE = "set ANTHROPIC_API_KEY, or save a key with `autoops claude key`"
_MODEL_ERROR_MESSAGES = {
    "error_max_turns": "the model reached its turn limit",
    "error_max_structured_output_retries": "no answer of the model matched the schema",
}


@dataclass
class _SessionState:
    is_prompt_sent: bool = False
    result: sdk.ResultMessage | None = None
    failure: str = ""
    last_stderr_line: str = ""

    def record_stderr_line(self, line: str) -> None:
        self.last_stderr_line = line


def run_session[R](
    ctx: Context,
    purpose: str,
    prompt: str,
    *,
    main_agent: AgentSpec,
    subagents: tuple[AgentSpec, ...] = (),
    dispatcher: ToolDispatcher,
    response_type: type[R],
) -> R:
    """Return the model's answer to `prompt`, or raise `AutoopsError` or `OSError`.

    Once the client has been started, always record the cost and close `dispatcher`.
    """
    settings, state = ctx.config.claude, _SessionState()
    options = _build_options(ctx, main_agent, subagents, dispatcher, response_type)
    options.stderr = state.record_stderr_line
    logging.getLogger(sdk.__name__).setLevel(logging.CRITICAL)  # the errors are also raised
    reservation = _reserve_budget(ctx, purpose)
    options.max_budget_usd = reservation.usage.usd
    # On SIGTERM, still stop the client, record the cost and revert a drill's fault.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            anyio.run(_run_client, options, prompt, dispatcher, settings.deadline, state)
        except Exception as error:  # noqa: BLE001 - the rules must take over after any error
            reason = state.last_stderr_line or format_error(error)
            state.failure = state.failure or f"the client failed: {reason}"
        return _parse_response(state, response_type)
    except KeyboardInterrupt:
        state.failure = "the session was interrupted"
        raise
    except ClaudeError as error:
        credentials = claude_client.extract_credentials(options.env).values()
        state.failure = OutputFilter(ctx.config).filter_text(redact(str(error), credentials), 300)
        raise type(error)(state.failure) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        dispatcher.close()
        reported_cost_usd = state.result.total_cost_usd if state.result else None
        cost_usd = reported_cost_usd if state.is_prompt_sent else reported_cost_usd or 0.0
        claude_usage.settle_reservation(ctx.store, reservation, cost_usd, state.failure)


def _reserve_budget(ctx: Context, purpose: str) -> claude_usage.BudgetReservation:
    settings = ctx.config.claude
    if reservation := claude_usage.reserve_budget(ctx.store, settings, purpose, ctx.now().wall):
        return reservation
    key = "budget_per_day" if settings.budget_per_call else "budget_per_call"
    limit = claude_usage.format_usd(getattr(settings, key))
    raise ClaudeError(
        f"the budget of {limit} is spent, or reserved by a running call; claude.{key} sets it"
    )


def _build_options(
    ctx: Context,
    main_agent: AgentSpec,
    subagents: tuple[AgentSpec, ...],
    dispatcher: ToolDispatcher,
    response_type: type,
) -> sdk.ClaudeAgentOptions:
    environment = claude_client.build_environment(ctx.home, os.environ)
    agents = {
        agent.name: _build_agent_definition(agent, dispatcher.tools)
        for agent in (main_agent, *subagents)
    }
    # Only this list on the main agent prevents the built-in agents from starting.
    if subagents:
        agents[main_agent.name].tools = [f"Agent({', '.join(agent.name for agent in subagents)})"]
    return sdk.ClaudeAgentOptions(
        cli_path=claude_client.find_executable(ctx),
        cwd=_create_work_directory(ctx),
        # The SDK merges this into `os.environ`, so blank every variable that must not pass.
        env=dict.fromkeys(os.environ, "")
        | environment
        | _RESTRICTED_ENVIRONMENT
        | {"CLAUDE_CODE_SUBAGENT_MODEL": ctx.config.claude.agent_model},
        client_app=SERVER_NAME,
        model=main_agent.model,
        agents=agents,
        extra_args={"agent": main_agent.name, "no-session-persistence": None},
        tools=["Agent"] if subagents else [],
        permission_mode="dontAsk",
        allowed_tools=[f"mcp__{SERVER_NAME}"],
        disallowed_tools=["Agent(isolation:*)"],
        mcp_servers={
            SERVER_NAME: {"type": "sdk", "name": SERVER_NAME, "instance": create_server(dispatcher)}
        },
        strict_mcp_config=True,
        setting_sources=[],  # load no hooks, servers or rules of the user or workspace
        settings=codec.encode({"disableAllHooks": True}),
        hooks=report_validation.build_hooks() if subagents else None,
        verbatim_prompts=True,  # otherwise "@/etc/shadow" in a log line attaches that file
        output_format={"type": "json_schema", "schema": build_schema(response_type)},
        max_turns=main_agent.max_turns,
    )


def _build_agent_definition(
    agent: AgentSpec, granted_tools: Mapping[str, Any]
) -> sdk.AgentDefinition:
    return sdk.AgentDefinition(
        description=agent.description,
        prompt=agent.prompt,
        tools=[get_mcp_tool_name(name) for name in agent.tools if name in granted_tools],
        model=agent.model,
        maxTurns=agent.max_turns,
    )


def _create_work_directory(ctx: Context) -> Path:
    paths.create_private_directory(directory := ctx.scratch_directory / "claude-work")
    return directory


async def _run_client(
    options: sdk.ClaudeAgentOptions,
    prompt: str,
    dispatcher: ToolDispatcher,
    timeout_s: float,
    state: _SessionState,
) -> None:
    """Run the session. `sdk.query` is not used: it lets a subagent continue past the budget."""
    client = sdk.ClaudeSDKClient(options)

    async def enforce_timeout(scope: anyio.CancelScope) -> None:
        started_at = time.monotonic()
        while not state.failure:
            await anyio.sleep(0.1)
            if time.monotonic() - started_at - dispatcher.tool_duration_s > timeout_s:
                state.failure = f"the model gave no answer in {timeout_s}"
        dispatcher.is_closed, scope.deadline = True, anyio.current_time() + _INTERRUPT_TIMEOUT_S
        with suppress(Exception):
            await client.interrupt()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(enforce_timeout, tasks.cancel_scope)
            await client.connect()
            await client.query(prompt)
            state.is_prompt_sent = True
            async for message in client.receive_response():
                _handle_message(message, state)
                # Close immediately, because the next agent is already starting.
                dispatcher.is_closed |= bool(state.failure)
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        dispatcher.is_closed = True
        await client.disconnect()


def _handle_message(message: sdk.Message, state: _SessionState) -> None:
    if isinstance(message, sdk.ResultMessage):
        state.result = message
    elif isinstance(message, sdk.TaskNotificationMessage):
        # The client would continue without that agent, so an outage would look like a skipped step.
        if message.status == "failed" and "API error" in message.summary:
            state.failure = state.failure or message.summary
    elif isinstance(message, sdk.SystemMessage) and message.subtype == "init":
        statuses = {server["name"]: server["status"] for server in message.data["mcp_servers"]}
        if (status := statuses.get(SERVER_NAME)) != "connected":
            state.failure = f"the client did not connect to the autoops tools (status: {status})"


def _parse_response[R](state: _SessionState, response_type: type[R]) -> R:
    """Return the answer. The subtype is "success" even for a failed request or no answer."""
    if state.failure or not (result := state.result):
        raise ClaudeError(state.failure or "the client ended without a result")
    if result.subtype in _MODEL_ERROR_MESSAGES:
        raise ModelError(_MODEL_ERROR_MESSAGES[result.subtype])
    if result.subtype == "error_max_budget_usd":
        raise ClaudeError("the budget for this call is spent")
    if result.is_error:
        error_message = result.result or "; ".join(result.errors or ()) or result.subtype
        status = result.api_error_status
        # "/login" exists only in the client's interactive UI, so replace that advice.
        if status == HTTPStatus.UNAUTHORIZED or "/login" in error_message:
            cause = f"the API answered {status}: " if status else ""
            raise ClaudeError(f"{cause}there is no valid API key or login; {_LOGIN_ADVICE}")
        raise ClaudeError(
            f"the API answered {status}: {error_message}" if status else error_message
        )
    try:
        return codec.from_builtins(result.structured_output, response_type)
    except msgspec.ValidationError:
        raise ModelError("the model gave no answer in the form of the schema") from None
