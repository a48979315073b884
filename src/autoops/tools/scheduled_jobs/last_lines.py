"""Bounds and redacts the output of a job."""

from collections.abc import Iterable

from autoops.redact import redact

_MAX_LINE_COUNT, _MAX_LINE_LENGTH = 10, 500
_MAX_INPUT_LENGTH = 32_000


def select_last_lines(output: str, known_secrets: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the last lines of `output`. They are redacted first, so that no secret is split."""
    if not output.strip():
        return ()
    lines = redact(output[-_MAX_INPUT_LENGTH:], known_secrets).splitlines()
    return tuple(line[:_MAX_LINE_LENGTH] for line in lines if line.strip())[-_MAX_LINE_COUNT:]
