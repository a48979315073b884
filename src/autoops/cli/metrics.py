"""`metrics`."""

from pathlib import Path

import click

from autoops.cli.base import Invocation, command
from autoops.codec import encode
from autoops.config.web import MetricsConfig
from autoops.reporting.metrics import collect_metric_families, render, write_textfile


def _validate_textfile(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    try:
        return MetricsConfig(path).textfile
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@command(dry_run=True)
@click.option(
    "--textfile",
    type=click.Path(readable=False, path_type=Path),
    callback=_validate_textfile,
    help="Write to this .prom file instead, for node_exporter.",
)
def metrics(invocation: Invocation, textfile: Path | None) -> None:
    """The metrics come from the stored state. No check is run."""
    ctx = invocation.open_context_with_fallback()
    should_write = textfile is not None and not invocation.dry_run
    if textfile and should_write:
        write_textfile(ctx, textfile)
    if invocation.as_json:
        samples = {
            family.name: [{"labels": s.labels, "value": s.value} for s in family.samples]
            for family in collect_metric_families(ctx)
        }
        click.echo(encode(samples, indent=2))
    elif not should_write:
        click.echo(render(ctx).encode(), nl=False)  # the format is UTF-8 with LF on any terminal
