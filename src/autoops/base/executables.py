"""Finds the files that a configured command executes."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from autoops.host import commands

_INTERPRETER = re.compile(
    r"(?:(?:ba|da|k|z)?sh|[gm]?awk|lua|node|perl|php|python|pwsh|powershell|ruby)[\d.]*"
)


def find_executable(program: str, directory: Path, search_path: str | None = None) -> Path | None:
    """Resolve `program` as a command that starts in `directory` would. Return None if not found."""
    name = str(directory / program) if os.path.dirname(program) else program
    path = shutil.which(name, path=search_path or commands.build_base_environment()["PATH"])
    return Path(path) if path else None


def list_code_files(program: Path, arguments: Sequence[str], directory: Path) -> Iterator[Path]:
    """Yield `program`, its interpreter, and the scripts and executables among `arguments`.

    Other files among `arguments` are data, such as a log to be checked.
    """
    yield program
    yield from filter(None, (find_executable(word, directory) for word in _read_shebang(program)))
    expects_script = bool(_INTERPRETER.fullmatch(program.stem.lower()))
    for argument in arguments:
        if not os.path.isfile(path := directory / argument):
            expects_script |= bool(_INTERPRETER.fullmatch(argument))  # as after `env` or `timeout`
        elif expects_script or find_executable(str(path), directory):
            yield path
            expects_script = bool(_INTERPRETER.fullmatch(path.stem.lower()))


def _read_shebang(program: Path) -> list[str]:
    with suppress(OSError), program.open("rb") as file:
        if (first_line := file.readline(256)).startswith(b"#!"):
            return os.fsdecode(first_line[2:]).split()
    return []
