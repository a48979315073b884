"""Builds the files that `claude init` writes, and the agent definitions based on them.

A non-interactive run takes only the prompts from a workspace. Tools, models and limits come from
the tool declarations and the configuration, so editing a workspace cannot extend a model's
permissions.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import jinja2

from autoops import codec
from autoops.agents import registry
from autoops.agents.cycles import CYCLE_STEPS
from autoops.agents.tool import Role
from autoops.claude.tool_dispatcher import (
    SERVER_NAME,
    get_mcp_tool_name,
    is_read_only,
    list_read_only_tools,
)
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import atomic_write, commands
from autoops.model import FrozenStruct, Status
from autoops.units import Size

MAX_FILE_SIZE = Size(200_000)
SUBAGENT_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # the Lead must wait for its agents
    "CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY": "1",  # steps delegated together run in order
    "CLAUDE_CODE_MAX_SUBAGENT_SPAWN_DEPTH": "1",
    "ENABLE_TOOL_SEARCH": "false",
}
"""The client settings that the prompts rely on, in both interactive and scheduled runs."""
_MAX_LEAD_TURNS, _MAX_AGENT_TURNS, _MAX_INVESTIGATOR_TURNS = 12, 10, 12
_MANUAL_PATH, _INVESTIGATOR_PATH = "CLAUDE.md", "INVESTIGATOR.md"
_LEAD_PATH = ".claude/agents/lead.md"
_ROLE_PROFILES = {
    Role.MONITOR: ("monitoring", "Checks the host and reads its history. It changes nothing."),
    Role.OPS: ("daily-ops", "Backs up, cleans up and writes the reports."),
    Role.INFRA: ("infra-review", "Reviews services, updates and the firewall."),
    Role.INCIDENT: (
        "incident-response",
        "Repairs open incidents, or escalates them to an operator.",
    ),
    Role.REDTEAM: ("red-team-drill", "Injects one harmless fault, then removes it."),
}
"""For each role, the name of its skill and the description that the Lead receives."""
_DENIED_TOOLS = ("Bash", "PowerShell", "Edit", "NotebookEdit", "WebFetch", "WebSearch")
"""No agent has these tools or Read. Read is not denied, since CLAUDE.md would then not load."""


class AgentSpec(FrozenStruct, frozen=True):
    name: str
    description: str
    prompt: str
    tools: tuple[str, ...]
    model: str
    max_turns: int


class AgentReport(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """The answer of the Lead or an agent. It does not affect the cycle's result."""

    status: Status
    summary: str


def render_files(ctx: Context) -> dict[str, str]:
    """Return the content of every workspace file, by relative path."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )

    def render_template(name: str, **values: object) -> str:
        shared_values = {"claude": ctx.config.claude, "roles": list(Role), "statuses": list(Status)}
        return templates.get_template(f"{name}.md.j2").render(shared_values | values)

    contents = {
        _MANUAL_PATH: render_template("manual", cycles=CYCLE_STEPS),
        _INVESTIGATOR_PATH: render_template("investigator"),
        _LEAD_PATH: render_template("lead"),
    }
    for role, (skill, description) in _ROLE_PROFILES.items():
        tools = [get_mcp_tool_name(tool.name) for tool in registry.get_agent_tools(role)]
        contents[_get_agent_path(role)] = render_template(
            "agent",
            role=role,
            description=description,
            skill=skill,
            tools=tools,
            max_turns=_MAX_AGENT_TURNS,
        )
        contents[_get_skill_path(role)] = render_template(f"skills/{skill}", skill=skill)
    contents[".claude/settings.json"] = f"{codec.encode(_build_settings(), indent=2)}\n"
    contents[".mcp.json"] = f"{codec.encode(_build_mcp_config(ctx), indent=2)}\n"
    return contents


def write_files(ctx: Context, directory: Path, *, dry_run: bool) -> dict[str, bool]:
    """Write the missing workspace files, and return for each path whether it is new."""
    is_new_by_path = {}
    for name, text in render_files(ctx).items():
        path = directory / name
        is_new_by_path[name] = not (path.exists() or path.is_symlink())
        if is_new_by_path[name] and not dry_run:
            path.parent.mkdir(parents=True, exist_ok=True)
            atomic_write.write(path, text, mode=0o644)
    return is_new_by_path


def build_agent_definitions(
    ctx: Context, roles: Iterable[Role]
) -> tuple[AgentSpec, tuple[AgentSpec, ...]]:
    """Return the definition of the Lead, and those of the agents for `roles`."""
    prompt_loader, settings = _PromptLoader(ctx), ctx.config.claude
    lead = AgentSpec(
        "lead",
        "Lead",
        prompt_loader.load(_LEAD_PATH, _MANUAL_PATH),
        (),
        settings.lead_model,
        _MAX_LEAD_TURNS,
    )
    return lead, tuple(
        AgentSpec(
            f"{role}-agent",
            _ROLE_PROFILES[role][1],
            prompt_loader.load(_get_agent_path(role), _get_skill_path(role)),
            tuple(tool.name for tool in registry.get_agent_tools(role)),
            settings.agent_model,
            _MAX_AGENT_TURNS,
        )
        for role in roles
    )


def build_investigator(ctx: Context) -> AgentSpec:
    prompt, model = _PromptLoader(ctx).load(_INVESTIGATOR_PATH), ctx.config.claude.lead_model
    tools = tuple(tool.name for tool in list_read_only_tools())
    return AgentSpec("investigator", "Investigator", prompt, tools, model, _MAX_INVESTIGATOR_TURNS)


class _PromptLoader:
    """Reads each prompt from the configured workspace, or else from the built-in template."""

    def __init__(self, ctx: Context) -> None:
        self._default_files, self._directory = render_files(ctx), ctx.config.claude.workspace
        if self._directory and not self._directory.is_dir():
            raise AutoopsError(
                f"claude.workspace: {self._directory} is not a directory;"
                " create it with `autoops claude init`"
            )

    def load(self, *names: str) -> str:
        front_matter_pattern = r"\A---[ \t]*\n.*?\n---[ \t]*\n"
        texts = (
            re.sub(front_matter_pattern, "", self._read_file(name), flags=re.DOTALL)
            for name in names
        )
        return "\n\n".join(text.strip() for text in texts)

    def _read_file(self, name: str) -> str:
        if not self._directory or not (path := self._directory / name).is_file():
            return self._default_files[name]
        if path.stat().st_size > MAX_FILE_SIZE:
            raise AutoopsError(f"{path} exceeds the limit of {MAX_FILE_SIZE}; shorten it")
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise AutoopsError(f"{path} is not UTF-8; save it with UTF-8 encoding") from None


def _get_agent_path(role: Role) -> str:
    return f".claude/agents/{role}-agent.md"


def _get_skill_path(role: Role) -> str:
    return f".claude/skills/{_ROLE_PROFILES[role][0]}/SKILL.md"


def _build_settings() -> dict[str, object]:
    """Return settings for interactive use: read-only tools are allowed, and the others prompt."""
    tools = registry.list_tools()
    return {
        "agent": "lead",
        "enabledMcpjsonServers": [SERVER_NAME],
        "permissions": {
            "allow": [get_mcp_tool_name(tool.name) for tool in tools if is_read_only(tool)],
            "deny": [*_DENIED_TOOLS, "Agent(isolation:*)"],
        },
        "env": SUBAGENT_ENVIRONMENT,
    }


def _build_mcp_config(ctx: Context) -> dict[str, object]:
    role_options = [argument for role in Role for argument in ("--role", role.value)]
    executable, *arguments = commands.build_module_command(
        "autoops", *ctx.home.cli_arguments, "mcp", *role_options
    )
    # Without alwaysLoad, the client may start an agent before the server has listed its tools.
    return {
        "mcpServers": {SERVER_NAME: {"command": executable, "args": arguments, "alwaysLoad": True}}
    }
