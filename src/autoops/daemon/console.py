"""Prints each line of the daily log on standard output."""

import os
import sys
from contextlib import suppress
from datetime import datetime

from autoops.context import ProgressListener
from autoops.model import Status

_DIM_CODE = 2
_COLOR_CODES = {Status.WARNING: 33, Status.CRITICAL: 31, Status.UNKNOWN: 35}


class ConsoleListener(ProgressListener):
    def __init__(self) -> None:
        supports_color = os.environ.get("TERM", "dumb") != "dumb" and not os.environ.get("NO_COLOR")
        self._uses_color = supports_color and sys.stdout is not None and sys.stdout.isatty()

    def on_event(self, severity: Status, text: str) -> None:
        timestamp = self._apply_style(f"{datetime.now().astimezone():%H:%M:%S}", _DIM_CODE)
        line = f"{timestamp} {self._apply_style(text, _COLOR_CODES.get(severity))}\n"
        with suppress(OSError):  # a closed terminal must not stop monitoring
            print(line, end="", flush=True)  # noqa: T201 - one write, so lines never interleave

    def _apply_style(self, text: str, code: int | None) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if code and self._uses_color else text
