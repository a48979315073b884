"""Recognises routine changes in the configuration directory, unless a `[[watch]]` lists it.

They are edits of the configuration file, and the data files of the services and plugins that
run in that directory. No system call tells afterwards which process wrote a file, so a data file
is recognised by its name, mode and owner.
"""

import os
import re
import stat
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

from autoops import config
from autoops.context import Context
from autoops.errors import ConfigError
from autoops.host import trees
from autoops.host.trees import FileType
from autoops.tools.files.file_state import FileState
from autoops.tools.files.root_baseline import BaselineRow

_SHARED_WRITE_BITS = stat.S_IWGRP | stat.S_IWOTH
_EXECUTE_BITS = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH
_MAX_SCRIPT_BYTES = 1_000_000
_CODE_OR_SETTINGS_NAME = re.compile(
    r"(?i)\.(?:py[cw]?|pth|(?:ba)?sh|[cm]?js|ts|rb|pl|php|lua|jar|so|dll|exe|bat|cmd|ps1"
    r"|toml|conf|cfg|ini|ya?ml|env|pem|key)\Z"
)
_RUNTIME_NAME = re.compile(
    r"(?i)\.(?:log|out|err|pid|lock|sock|db|sqlite3?|rdb|aof|tmp)"
    r"(?:-wal|-shm|-journal|[-._\d]*(?:\.gz)?)\Z"
)
_HEX_ID = re.compile(r"\b[0-9a-f]{4,}\b")
_GENERATED_NAME = re.compile(r"(?:\D*\d){4}")
"""A name without words counts only if it has digits, like a timestamp or a UUID."""
_WORD = re.compile(r"[^\W\d_]{2,}")


class _WriterProgram(NamedTuple):
    """A service or plugin whose working directory is the configuration directory."""

    words: frozenset[str]
    """The lowercase words of the program's command, environment and scripts."""
    has_own_user: bool


class RoutineChangeDetector:
    def __init__(self, ctx: Context) -> None:
        self._ctx, self._directory = ctx, ctx.home.config_dir

    def is_routine(self, row: BaselineRow) -> bool:
        name = row.path.removeprefix("/")
        if name == self._ctx.home.config_file.name:
            return self._is_config_edit(row)
        return self._is_data_file(
            name, FileState.parse(row.observed_state or row.expected_state or "")
        )

    def _is_config_edit(self, row: BaselineRow) -> bool:
        """Ignore the content: the `self` check reports a file that does not load."""
        if not row.observed_state or not row.expected_state:
            return bool(row.observed_state)
        old_state, new_state = map(FileState.parse, (row.expected_state, row.observed_state))
        return (
            new_state.kind is FileType.FILE
            and new_state.uid in (old_state.uid, self._own_uid)
            and not new_state.mode & ~old_state.mode & _SHARED_WRITE_BITS
            and (new_state.gid == old_state.gid or not new_state.mode & stat.S_IWGRP)
        )

    def _is_data_file(self, name: str, state: FileState) -> bool:
        is_executable = state.kind is FileType.FILE and state.mode & _EXECUTE_BITS
        if (
            state.kind not in (FileType.FILE, FileType.SPECIAL)
            or is_executable
            or _CODE_OR_SETTINGS_NAME.search(name)
        ):
            return False
        words = set(_WORD.findall(_HEX_ID.sub("", name.lower().replace("_", "-"))))
        is_recognizable = words or _GENERATED_NAME.match(name)
        return any(
            (writer.has_own_user or state.uid == self._own_uid)
            and (_RUNTIME_NAME.search(name) or (is_recognizable and words <= writer.words))
            for writer in self._writers
        )

    @cached_property
    def _own_uid(self) -> int:
        return self._ctx.home.private_dir.stat().st_uid

    @cached_property
    def _writers(self) -> list[_WriterProgram]:
        # A service that was just added starts before the check gets the new configuration.
        current_config = self._ctx.config
        with suppress(ConfigError):
            current_config = config.load_with_fallback(self._ctx.home).config
        writers = [
            _WriterProgram(
                self._read_words(*program.command, *program.env.values()), bool(program.user)
            )
            for program in current_config.services
            if program.command and program.directory in (None, self._directory)
        ]
        return writers + [
            _WriterProgram(
                self._read_words(*program.command, *program.repair_command), has_own_user=False
            )
            for program in current_config.plugins
        ]

    def _read_words(self, *arguments: str) -> frozenset[str]:
        """Return the words of `arguments`, and of the scripts that they name by path or module."""
        command = " ".join(arguments)
        stems = set(re.findall(r"[\w-]+", command))
        paths = {self._directory / argument for argument in arguments}
        paths.update(
            self._directory / script_name
            for script_name in self._script_names
            if PurePath(script_name).stem in stems
        )
        paths.discard(self._ctx.home.config_file)
        text = " ".join([command, *map(_read_script, paths)])
        return frozenset(_WORD.findall(text.lower()))

    @cached_property
    def _script_names(self) -> list[str]:
        with suppress(OSError):
            return list(filter(_CODE_OR_SETTINGS_NAME.search, os.listdir(self._directory)))
        return []


def _read_script(path: Path) -> str:
    """Return "" unless `path` is a text file that has a script's name or a `#!` line."""
    with suppress(OSError, ValueError), trees.open_root(path.parent) as directory:
        file, _ = directory.open(path.name)
        with file:
            data = file.read(_MAX_SCRIPT_BYTES)
        if data.startswith(b"#!") or _CODE_OR_SETTINGS_NAME.search(path.name):
            return "" if b"\0" in data else data.decode(errors="replace")
    return ""
