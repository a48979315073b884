"""`ask`, `mcp` and `claude`. Only these, and `--lead claude`, load the `claude` extra."""

import os
import sys
from pathlib import Path

import click
import msgspec

from autoops.agents.tool import Role, ToolResult
from autoops.base import claude_client
from autoops.cli.base import Invocation, add_home_option, command
from autoops.cli.run import add_unattended_options
from autoops.context import Context, open_store
from autoops.errors import AutoopsError
from autoops.model import Status
from autoops.state.claude_usage import format_usd
from autoops.tools.faults.registry import FAULTS
from autoops.units import Duration, format_count
lazy from autoops.claude import investigation, lead, workspace
lazy from autoops.claude.investigation import Explanation
lazy from autoops.claude.investigation_score import InvestigationOutcome, InvestigationScore
lazy from autoops.claude.server import serve_stdio
lazy from autoops.cli import terminal


class WorkspaceInitResult(ToolResult, frozen=True):
    directory: Path = msgspec.field(name="folder")
    written: list[str]
    preserved: list[str] = msgspec.field(name="kept")


@command()
@click.argument("question", nargs=-1, required=True)
def ask(invocation: Invocation, question: tuple[str, ...]) -> None:
    """The question and the evidence that Claude reads are sent to Claude, with secrets redacted."""
    # `open_context` would also run crash recovery, and this command must change nothing.
    config = invocation.create_config_reloader().config
    with invocation.show_progress(
        Context(invocation.home, config, open_store(invocation.home, write=True))
    ) as ctx:
        explanation = investigation.answer_question(ctx, " ".join(question))
    invocation.show(explanation, _show_explanation)


@command(json=False)
@click.option(
    "--role",
    "roles",
    multiple=True,
    type=click.Choice([role.value for role in Role], case_sensitive=False),
    help="Also give the client the tools of this agent. Can be repeated.",
)
@add_unattended_options
def mcp(invocation: Invocation, roles: tuple[str, ...], watch_only: bool, last_good: bool) -> None:
    """The server uses standard input and output. Without --role, the client can only read."""
    claude_client.require_package("mcp")
    ctx = invocation.open_unattended_context(
        last_good=last_good, watch_only=watch_only, write=bool(roles)
    )
    serve_stdio(ctx, [Role(role) for role in roles])


@click.group()
@add_home_option
@click.pass_context
def claude(context: click.Context, home: Path | None) -> None:
    context.obj = home or context.obj


@command(dry_run=True)
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def init(invocation: Invocation, directory: Path) -> None:
    """Write Claude's instructions to DIRECTORY for you to edit. Existing files are kept."""
    ctx, directory = invocation.open_context(write=False), directory.expanduser().resolve()
    files = workspace.write_files(ctx, directory, dry_run=invocation.dry_run)
    written = [name for name, is_new in files.items() if is_new]
    preserved = [name for name, is_new in files.items() if not is_new]
    verb = "would write" if invocation.dry_run else "wrote"
    summary = f"{verb} {len(written)} of {len(files)} files in {directory}"

    def show_result(_: object) -> None:
        terminal.print_line(summary)
        terminal.print_blocks(
            terminal.render_table(
                (verb if is_new else "kept", name) for name, is_new in files.items()
            )
        )
        if ctx.config.claude.workspace != directory:
            terminal.print_line(
                f"To use it, add workspace = '{directory}' under [claude] in {ctx.home.config_file}"
            )

    invocation.show(
        WorkspaceInitResult(Status.OK, summary, directory, written, preserved), show_result
    )


@command(dry_run=True)
@click.option("--forget", is_flag=True, help="Delete the saved key.")
def key(invocation: Invocation, forget: bool) -> None:
    """Save an API key for unattended runs, in a file that only you can read.

    The key is read from ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN or CLAUDE_CODE_OAUTH_TOKEN. If none
    of them is set, it is read from standard input.
    """
    file = claude_client.get_credentials_path(invocation.home)
    prefix = "would have " if invocation.dry_run else ""
    if forget:
        summary = f"{prefix}deleted {file}" if file.exists() else "no key is saved"
        if not invocation.dry_run:
            file.unlink(missing_ok=True)
    else:
        credentials = claude_client.extract_credentials(os.environ) or {
            claude_client.API_KEY_VARIABLE: _read_api_key()
        }
        names = (
            list(credentials)
            if invocation.dry_run
            else claude_client.save_credentials(invocation.home, credentials)
        )
        summary = f"{prefix}saved {', '.join(names)} in {file}"
    invocation.show(ToolResult(Status.OK, summary), lambda result: click.echo(result.summary))


@command()
@click.argument("incident")
@add_unattended_options
def investigate(invocation: Invocation, incident: str, watch_only: bool, last_good: bool) -> None:
    """Let Claude explain an incident. Claude may apply one of the available plans."""
    ctx = invocation.open_unattended_context(last_good=last_good, watch_only=watch_only)
    with invocation.show_progress(ctx) as ctx:
        explanation = investigation.investigate_incident(ctx, incident)
    invocation.show(explanation, _show_explanation)


@command()
@click.argument("faults", nargs=-1, type=click.Choice(list(FAULTS), False), metavar="[FAULT]...")
@click.option("--strict", is_flag=True, help="Also exit with 1 unless every cause was named.")
def score(invocation: Invocation, faults: tuple[str, ...], strict: bool) -> int:
    """Score Claude on the drills, with one redteam cycle and one investigation for each FAULT.

    Without FAULT, uses the six faults from stress_cpu to inject_log_errors in `autoops drill -h`.
    """
    with invocation.show_progress(invocation.open_unattended_context(last_good=False)) as ctx:
        cycle_results = lead.score_drills(ctx, faults or list(FAULTS)[:6])
    invocation.show(cycle_results, _show_scores)
    is_passed = all(
        result.complete
        and result.lead == "claude"
        and result.investigation.clean
        and (not strict or result.investigation.outcome is InvestigationOutcome.CORRECT)
        for result in cycle_results
    )
    return 0 if is_passed else 1


for subcommand in (init, key, investigate, score):
    claude.add_command(subcommand)


def _read_api_key() -> str:
    if sys.stdin.isatty():
        api_key: str = click.prompt("API key", hide_input=True, err=True)
    else:
        api_key = sys.stdin.buffer.read(10_000).decode("utf-8-sig", "replace")
    api_key = api_key.strip()
    if api_key.split() != [api_key] or not (api_key.isascii() and api_key.isprintable()):
        raise AutoopsError("the input is not an API key; enter only the key, on one line")
    return api_key


def _show_explanation(explanation: Explanation) -> None:
    for line in explanation.format_lines():
        terminal.print_line(line)
    terminal.print_entries([explanation.action] if explanation.action else [])
    if explanation.note:
        terminal.print_line(terminal.render_text(explanation.note, "yellow"))


def _show_scores(cycle_results: list[lead.ScoredCycleResult]) -> None:
    for cycle_result in cycle_results:
        for result in cycle_result.steps.values():
            status = cycle_result.status if cycle_result.lead == "claude" else Status.UNKNOWN
            terminal.print_line(
                terminal.render_badge(status),
                result.summary,
                terminal.render_text(cycle_result.note, "yellow"),
            )
    _show_investigations([result.investigation for result in cycle_results])


def _show_investigations(scores: list[InvestigationScore]) -> None:
    rows = [
        (
            score.fault,
            score.outcome,
            format_usd(score.cost_usd),
            str(Duration(score.duration_s)),
            f"{score.answer.kind}: {score.answer.culprit}" if score.answer else "-",
            score.reason,
        )
        for score in scores
    ]
    correct_count = sum(score.outcome is InvestigationOutcome.CORRECT for score in scores)
    scored_count = sum(score.is_scored for score in scores)
    summary = (
        f"named {correct_count} of {format_count(scored_count, 'cause')}"
        if scored_count
        else "was not scored"
    )
    cost = format_usd(sum(score.cost_usd for score in scores))
    duration = Duration(sum(score.duration_s for score in scores))
    terminal.print_blocks(
        terminal.render_heading(f"The investigator {summary} ({cost}, {duration})"),
        terminal.render_table(rows, "Fault", "Outcome", "Cost", "Time", "Answer", "Reason"),
    )
