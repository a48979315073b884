"""Reads a Monit control file and the files that it includes."""

import glob
from collections.abc import Iterator
from pathlib import Path

from autoops.admin.monit.statements import Outcome, Statement
from autoops.admin.monit.tokens import Token, decode_text, tokenize_text
from autoops.errors import ConfigError, format_error

MAX_INPUT_BYTES = 1_000_000
MAX_FILE_COUNT = 10_000
MAX_INCLUDE_DEPTH = 100


class ControlFileReader:
    """Replaces each `include` with the tokens of its files. A file counts each time it is read."""

    def __init__(self) -> None:
        self.includes: list[Statement] = []
        self._byte_count = self._file_count = 0

    def read_tokens(self, file: Path) -> list[Token]:
        if file.is_dir():
            raise ConfigError(f"{file} is a directory; name the control file, such as monitrc")
        return list(self._expand_includes(decode_text(self._read_bytes(file), file), (file,)))

    def _read_bytes(self, file: Path) -> bytes:
        with file.open("rb") as stream:
            data = stream.read(MAX_INPUT_BYTES + 1)
        self._byte_count += len(data)
        self._file_count += 1
        if self._byte_count > MAX_INPUT_BYTES or self._file_count > MAX_FILE_COUNT:
            raise ConfigError(
                f"{file}: the input exceeds the limit of {MAX_INPUT_BYTES // 1_000_000} MB"
                f" in {MAX_FILE_COUNT:,} files"
            )
        return data

    def _expand_includes(self, text: str, file_stack: tuple[Path, ...]) -> Iterator[Token]:
        if len(file_stack) > MAX_INCLUDE_DEPTH:
            raise ConfigError(
                f"{file_stack[-1]}: includes are nested over {MAX_INCLUDE_DEPTH} deep"
            )
        for token in tokenize_text(text, file_stack[-1]):
            if token.keyword != "include":
                yield token
                continue
            include = Statement([token], remaining_tokens=[], outcome=Outcome.CONVERTED)
            self.includes.append(include)
            for file in _find_included_files(include):
                if (included_text := self._read_included(include, file, file_stack)) is not None:
                    yield from self._expand_includes(included_text, (*file_stack, file))

    def _read_included(
        self, include: Statement, file: Path, file_stack: tuple[Path, ...]
    ) -> str | None:
        """Return the text of `file`, or None after recording in `include` why it is skipped."""
        try:
            if not file.is_file():
                include.reject(f"{file} is not a regular file")
                return None
            if any(map(file.samefile, file_stack)):
                include.reject(f"{file} includes itself, and is read only once")
                return None
            data = self._read_bytes(file)
        except OSError as error:
            include.reject(format_error(error))
            return None
        try:
            return decode_text(data, file)
        except ConfigError as error:
            include.reject(str(error))
            return None


def _find_included_files(include: Statement) -> list[Path]:
    """Return the files in Monit's order, which is descending, without directories and backups."""
    [token] = include.tokens
    names = glob.glob(token.text)  # Monit resolves a relative pattern in the working directory
    if not names and token.text and not Path(token.text).is_absolute():
        directory = token.file.parent
        names = [str(directory / name) for name in glob.glob(token.text, root_dir=directory)]
        if names:
            include.add_note(f"found in {directory}; Monit searches only its working directory")
    # An empty directory, such as conf.d, is routine.
    if not (names or (set(token.text) & set("*?[") and _can_list(Path(token.text).parent))):
        include.reject("no readable file matches")
    files = (Path(name) for name in sorted(names, reverse=True) if not name.endswith("~"))
    return [file for file in files if not file.is_dir()]


def _can_list(directory: Path) -> bool:
    try:
        next(directory.iterdir(), None)
    except OSError:
        return False
    return True
