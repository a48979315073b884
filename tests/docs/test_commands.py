"""The commands in the manual exist, take the options shown, and work."""

import re

import click
import pytest

from autoops.agents import registry
from autoops.cli import autoops
from autoops.cli.registry import COMMANDS
from tests.docs.manual import (
    PAGES,
    find_nodes,
    get_code_spans,
    get_shell_lines,
    get_tables,
    parse_invocations,
)
from tests.support.instance import build_checks_config

SAFE_COMMAND_PATTERN = re.compile(
    r"(check|status|incidents|audit|scorecard|doctor|metrics|init|report|tool list|tool check-\S+)"
    r"( --(json|html|weekly|watch-only))*|drill .*--(dry-run|halt)|restore site(?!.* --to /$).*"
)


def parse_command_line(arguments, command=autoops, parent=None):
    """Parse `arguments` as the CLI does, without running the command."""
    context = command.make_context(command.name, list(arguments), parent)
    if isinstance(command, click.Group):
        _, remaining_arguments, _ = command.make_parser(context).parse_args(list(arguments))
        _, subcommand, remaining_arguments = command.resolve_command(context, remaining_arguments)
        parse_command_line(remaining_arguments, subcommand, context)


def get_table_rows(header):
    """Return the rows of the table in commands.md whose first column is titled `header`."""
    [rows] = [
        rows
        for header_row, *rows in get_tables("docs/commands.md")
        if header_row[0].content == header
    ]
    return rows


@pytest.mark.parametrize("page", PAGES)
def test_example_commands_parse(page):
    for arguments in parse_invocations(get_shell_lines(page)):
        if "--help" not in arguments:
            parse_command_line(arguments)


@pytest.mark.parametrize("page", PAGES)
def test_inline_commands_and_options_exist(page):
    for arguments in parse_invocations(node.content for node in find_nodes(page, "code_inline")):
        try:
            parse_command_line(arguments)
        except click.MissingParameter, click.exceptions.Exit, click.exceptions.NoArgsIsHelpError:
            pass  # a sentence may name a command without its arguments
        except click.UsageError as error:
            placeholders = [a for a in arguments if a.isupper() or a == "remove_file"]
            message = error.format_message().lower()
            if not any(placeholder.lower() in message for placeholder in placeholders):
                raise


def test_command_table_matches_cli():
    usages = [usage for row in get_table_rows("Command") for usage in get_code_spans(row[0])]
    names = {name for section in COMMANDS.values() for name in section}
    assert {usage.split()[0] for usage in usages} == names
    for usage in usages:
        command = autoops.get_command(click.Context(autoops), usage.split()[0])
        options = {option for parameter in command.params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", usage)) <= options, usage


def test_tool_and_drill_tables_match_registry():
    documented = {
        (row[0].content, name) for row in get_table_rows("Agent") for name in get_code_spans(row[1])
    }
    _, *drills = max(get_tables("docs/drills.md"), key=len)
    documented |= {("redteam", name) for row in drills for name in get_code_spans(row[0])}
    registered = {(tool.role, tool.name) for tool in registry.list_tools()}
    assert documented == registered | {("redteam", "control")}


def test_safe_examples_succeed(instance, tmp_path):
    source, destination = tmp_path / "site", tmp_path / "backups"
    source.mkdir()
    destination.mkdir()
    (source / "index.html").write_text("hello")
    examples = {example for page in PAGES for example in parse_invocations(get_shell_lines(page))}
    safe_examples = sorted(e for e in examples if SAFE_COMMAND_PATTERN.fullmatch(" ".join(e)))
    for arguments in (example for example in safe_examples if example[0] == "init"):
        instance.run_cli(*arguments, "--force")
    job = f"[[backup]]\nname = 'site'\nsources = ['{source}']\ndestination = '{destination}'\n"
    instance.write_config(build_checks_config("services") + job)
    instance.run_cli("backup", "site")
    instance.run_cli("accept", "site:destination")

    for index, arguments in enumerate(e for e in safe_examples if e[0] != "init"):
        substitutions = {
            "/srv/site/index.html": source / "index.html",
            "/tmp/back": tmp_path / f"back-{index}",
            "ID": "latest",
        }
        instance.run_cli(*(substitutions.get(argument, argument) for argument in arguments))
    restored = [path.read_text() for path in tmp_path.glob("back-*/**/index.html")]
    assert restored == ["hello", "hello"]
