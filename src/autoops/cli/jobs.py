"""`job run`. It does not use `cli.base`, whose errors and imports would precede the job."""

import os
from contextlib import suppress
from pathlib import Path

import click

from autoops.errors import AutoopsError, format_error
from autoops.host import job_process
from autoops.host.job_streams import reserve_standard_descriptors
from autoops.tools.scheduled_jobs.wrapper import RunRecorder, run_job
lazy from autoops import codec


class _WrapperCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Insert an omitted `--`, so that COMMAND keeps options such as `-h` and `--dry-run`."""
        operand_indexes = [
            index
            for index, argument in enumerate(args)
            if not argument.startswith("-") and args[index - 1 : index] != ["--home"]
        ]
        if len(operand_indexes) > 1 and "--" not in args[: operand_indexes[1]]:
            args.insert(operand_indexes[1], "--")
        return super().parse_args(ctx, args)


@click.group()
def job() -> None:
    """A [[job]] table gives the job's name and schedule."""


@job.command(cls=_WrapperCommand, short_help="Run a command, and record its result.")
@click.argument("name")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--json", "as_json", is_flag=True, help="Print the result; output goes to stderr.")
@click.option("--dry-run", is_flag=True, help="Show whether a run would be recorded; run nothing.")
@click.option("--home", type=click.Path(readable=False, path_type=Path), hidden=True)
@click.pass_context
def run(
    context: click.Context,
    name: str,
    command: tuple[str, ...],
    *,
    as_json: bool,
    dry_run: bool,
    home: Path | None,
) -> None:
    """Run COMMAND, record its exit code, duration and last output, and exit with its code.

    COMMAND runs even if the run cannot be recorded.
    """
    reserve_standard_descriptors()
    recorder = RunRecorder(name, command, home or context.obj)
    if dry_run:
        context.exit(_preview_run(recorder, name, as_json=as_json))
    if not as_json:
        job_process.exit_with(run_job(recorder))
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    exit_code = run_job(recorder)
    result = {
        "name": name,
        "exit_code": exit_code,
        "duration_s": recorder.run and recorder.run.duration_s,
        "last_lines": recorder.run.last_lines if recorder.run else (),
        "recorded": recorder.run is not None,
        "warning": recorder.warning,
    }
    with suppress(OSError), open(stdout_descriptor, "w") as file:
        print(codec.encode(result, indent=2), file=file)
    job_process.exit_with(exit_code)


def _preview_run(recorder: RunRecorder, name: str, *, as_json: bool) -> int:
    try:
        summary, is_recorded = f"would record the run in {recorder.find_directory()}", True
    except (AutoopsError, OSError) as error:
        summary, is_recorded = f"would not record the run: {format_error(error)}", False
    result = {"name": name, "dry_run": True, "recorded": is_recorded, "summary": summary}
    click.echo(codec.encode(result) if as_json else codec.escape_control_characters(summary))
    return 0 if is_recorded else 1
