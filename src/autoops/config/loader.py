"""Reads and parses the configuration. It accepts common encodings and key spellings."""

import json
import os
import re
import tomllib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from autoops.config.root import Config
from autoops.errors import ConfigError, format_error
from autoops.home import Home
lazy from autoops.config.error_messages import format_syntax_error, format_validation_error

MAX_CONFIG_BYTES = 4_000_000

STRING_OR_COMMENT = re.compile(
    r"""\#.*|'{3}(?s:.*?)'{3,5}|'.*?'|"{3}(?s:\\.|.)*?"{3,5}|"(?:\\.|[^"])*+\""""
)
# Matches any \x in a string that starts like a path, and \x32, \x64 or \x86 in any string.
_PATH_WITH_HEX_ESCAPE = re.compile(
    r'"+(?:[A-Za-z]:|\\\\|(?:\.\.?|~|%\w+%)(?=[\\/]))(?:\\[^x]|[^\\])*+\\x'
    r'|"(?:\\.|[^\\])*?\\x(?:32|64|86)'
)
# A drive or share, followed by the character that TOML decodes from \t, \n, \b, \e, \f or \r.
_PATH_WITH_CONTROL_CHARACTER = re.compile(r"(?:[A-Za-z]:|\\).*[\x00-\x1f]", re.DOTALL)
_ESCAPE_ERROR = (
    r"a backslash in {} was read as an escape; put a Windows path in single quotes, as in 'C:\temp'"
)


class LoadResult(NamedTuple):
    config: Config
    data: bytes
    error: str = ""
    """Why the file did not load, if `config` is the last good one."""


def load(home: Home, data: bytes | None = None) -> tuple[Config, bytes]:
    """Return the configuration, including the fragments in `home`, and the bytes of the file.

    If `data` is given, it is parsed instead of the file.
    """
    if data is None:
        data = _read_config_file(home.config_file)
    fragments = []
    for name in list_fragment_names(home):
        with suppress(FileNotFoundError):
            fragments.append(json.loads((home.fragments_dir / name).read_bytes()))
    return parse(data, home.config_file, *fragments), data


def load_with_fallback(home: Home) -> LoadResult:
    """Load the file, or else the last good copy. If neither loads, raise the file's error."""
    try:
        return LoadResult(*load(home))
    except ConfigError as error:
        with suppress(ConfigError, OSError):
            return LoadResult(*load(home, home.last_good_config_file.read_bytes()), str(error))
        raise


def get_stat_signature(home: Home) -> tuple[int, ...]:
    """Return a value that changes whenever the configuration file may have changed."""
    try:
        file_stat = os.stat(home.config_file)
    except OSError:
        return ()
    return (file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns)


def parse(data: bytes, config_path: Path, *fragments: dict[str, list[Any]]) -> Config:
    """Parse `data`, or raise `ConfigError`. Relative paths start at the parent of `config_path`."""
    try:
        document = _normalize_keys(_parse_toml(data), ())
        for fragment in fragments:
            for table, entries in fragment.items():
                if isinstance(document.setdefault(table, []), list):
                    document[table] += entries
        _set_probe_directories(document)
        try:
            return msgspec.convert(
                document, Config, dec_hook=partial(_convert_value, config_path.parent)
            )
        except msgspec.ValidationError as error:
            raise ValueError(format_validation_error(str(error), document)) from None
    except ValueError as error:
        raise ConfigError(f"{config_path}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{config_path}: brackets are nested too deeply") from None


def _set_probe_directories(document: dict[str, Any]) -> None:
    """Default `probe_directory` to the directory of the configuration file."""
    match document:
        case {"service": [*services]}:
            for service in services:
                if isinstance(service, dict) and service.get("probe_command"):
                    service.setdefault("probe_directory", ".")


def _read_config_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise ConfigError(f"cannot read the configuration: {format_error(error)}") from None


def list_fragment_names(home: Home) -> tuple[str, ...]:
    try:
        names = os.listdir(home.fragments_dir)
    except OSError:
        return ()
    return tuple(name for name in sorted(names) if name.endswith(".json"))


def _parse_toml(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_CONFIG_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_CONFIG_BYTES // 1_000_000} MB")
    try:
        text = data.decode(json.detect_encoding(data))  # follows a byte order mark
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line_number} is not UTF-8 text; save the file as UTF-8") from None
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(format_syntax_error(error)) from None
    _reject_hex_escape_in_path(text)
    return document


def _reject_hex_escape_in_path(text: str) -> None:
    r"""TOML 1.1 reads `\x64` as an escape, so that "D:\x64" would silently name `D:d`."""
    for token in STRING_OR_COMMENT.finditer(text):
        if _PATH_WITH_HEX_ESCAPE.match(token[0]):
            line_number = text.count("\n", 0, token.start()) + 1
            raise ValueError(f"line {line_number}: {_ESCAPE_ERROR.format(token[0])}")


def _normalize_keys(value: Any, keys: tuple[str, ...]) -> Any:
    """Normalize the spelling of keys. Reject a Windows path in which TOML decoded an escape."""
    if isinstance(value, list):
        return [_normalize_keys(item, keys) for item in value]
    if isinstance(value, str) and _PATH_WITH_CONTROL_CHARACTER.match(value):
        raise ValueError(f"{'.'.join(keys)}: {_ESCAPE_ERROR.format(repr(value))}")
    if not isinstance(value, dict):
        return value
    normalized = {}
    for raw_key, item in value.items():
        key = raw_key if keys[-1:] == ("env",) else raw_key.lower().replace("-", "_")
        if key in normalized:
            raise ValueError(f"{'.'.join((*keys, key))} is set twice, in two spellings; keep one")
        normalized[key] = _normalize_keys(item, (*keys, key))
    return normalized


def _convert_value(base_directory: Path, value_type: Any, value: object) -> object:
    if value_type is not Path:
        return value_type.parse(value)
    if not isinstance(value, str) or not value.strip():
        raise ValueError("expected a path in quotes")
    if re.search(r"[\x00-\x1f]", value):
        raise ValueError(_ESCAPE_ERROR.format(repr(value)))
    return Path(os.path.abspath(base_directory / os.path.expanduser(value)))
