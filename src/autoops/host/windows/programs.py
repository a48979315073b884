"""Resolves a command's program. Windows itself would search the working directory first."""

import errno
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

assert sys.platform == "win32"

_BATCH_EXTENSIONS = (".bat", ".cmd")
_EXECUTABLE_EXTENSIONS = (".exe", ".com", *_BATCH_EXTENSIONS)
_SHELL_METACHARACTERS = frozenset('"%!^&|<>\r\n')


def resolve_command(
    command: Sequence[str | Path], env: Mapping[str, str] | None, directory: str | Path | None
) -> list[str]:
    """Return `command` with the full path of its program. A bare name is searched only in PATH.

    Windows runs a batch file with cmd.exe, so its arguments must not contain shell metacharacters.
    """
    name, *arguments = map(str, command)
    program = _find_executable(name, env, directory)
    if program.lower().endswith(_BATCH_EXTENSIONS) and (
        metacharacters := _SHELL_METACHARACTERS.intersection("".join(arguments))
    ):
        reason = f"Unsafe {min(metacharacters)!r} in a batch file argument; put it in the file"
        raise OSError(errno.EINVAL, reason, program)
    return [program, *arguments]


def _find_executable(name: str, env: Mapping[str, str] | None, directory: str | Path | None) -> str:
    if os.path.dirname(name):
        search_directories = [os.fspath(directory or "")]
    else:
        search_directories = list(filter(os.path.isabs, os.get_exec_path(env)))
    extensions = (
        ("", *_EXECUTABLE_EXTENSIONS) if os.path.splitext(name)[1] else _EXECUTABLE_EXTENSIONS
    )
    for search_directory in search_directories:
        for extension in extensions:
            program = os.path.abspath(os.path.join(search_directory, name + extension))
            if os.path.isfile(program):
                return program
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
