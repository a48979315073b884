"""Bindings for the functions of libsystemd's sd-journal that read the journal."""

import ctypes
import errno
import os
import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from functools import cache

from autoops.errors import HostError

assert sys.platform == "linux"

_LOCAL_ONLY, _ALL_NAMESPACES = 1, 1 << 5
_MAX_FIELD_BYTES = 4096


@cache
def _load_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libsystemd.so.0")
    except OSError as error:
        raise HostError(str(error)) from None


class SystemdJournal:
    """Reads `files`, or all local journal files. One thread must open, use and close it."""

    def __init__(self, files: Sequence[str] = ()) -> None:
        self._handle = c_void_p()
        if files:
            paths = (c_char_p * (len(files) + 1))(*map(os.fsencode, files), None)
            _check_return_code(_load_library().sd_journal_open_files(byref(self._handle), paths, 0))
        # sd_journal_open_namespace exists since systemd 245.
        elif open_namespace := getattr(_load_library(), "sd_journal_open_namespace", None):
            _check_return_code(
                open_namespace(byref(self._handle), None, _LOCAL_ONLY | _ALL_NAMESPACES)
            )
        else:
            _check_return_code(_load_library().sd_journal_open(byref(self._handle), _LOCAL_ONLY))
        self._call("set_data_threshold", c_size_t(_MAX_FIELD_BYTES))

    def close(self) -> None:
        self._call("close")

    def add_matches(self, *terms: str) -> None:
        """Filter by `FIELD=value` terms. Terms for one field are ORed, and fields are ANDed."""
        for term in terms:
            _check_return_code(self._call("add_match", os.fsencode(term), c_size_t(0)))

    def add_disjunction(self, terms: Sequence[str]) -> None:
        """Select the entries that match any of the `FIELD=value` terms, whatever their fields."""
        for term in terms:
            self.add_matches(term)
            _check_return_code(self._call("add_disjunction"))

    def list_values(self, name: str) -> list[str]:
        """Return the distinct values of the field `name` in all entries."""
        _check_return_code(self._call("query_unique", name.encode()))
        values, data, size = [], c_void_p(), c_size_t()
        while self._call("enumerate_unique", byref(data), byref(size)) > 0:
            values.append(os.fsdecode(ctypes.string_at(data, size.value)[len(name) + 1 :]))
        return values

    def seek(self, cursor: str) -> bool:
        """Seek to just before `cursor`, or to the start for "". Return False if it is invalid."""
        return_code = (
            self._call("seek_cursor", cursor.encode()) if cursor else self._call("seek_head")
        )
        return return_code != -errno.EINVAL and _check_return_code(return_code) >= 0

    def seek_end(self) -> None:
        _check_return_code(self._call("seek_tail"))

    def seek_time(self, timestamp: float) -> None:
        _check_return_code(self._call("seek_realtime_usec", c_uint64(int(max(timestamp, 0) * 1e6))))

    def next(self) -> bool:
        return _check_return_code(self._call("next")) > 0

    def previous(self) -> bool:
        return _check_return_code(self._call("previous")) > 0

    def is_at_cursor(self, cursor: str) -> bool:
        return self._call("test_cursor", cursor.encode()) > 0

    def get_cursor(self) -> str:
        text = c_char_p()
        _check_return_code(self._call("get_cursor", byref(text)))
        cursor = (text.value or b"").decode()
        _load_library().free(text)  # libc's, found through libsystemd's dependencies
        return cursor

    def get_last_cursor(self) -> str:
        """Return the cursor of the last entry, or "" if there are no entries."""
        self.seek_end()
        return self.get_cursor() if self.previous() else ""

    def get_timestamp(self) -> float:
        """Return the wall-clock time at which journald received the current entry."""
        microseconds = c_uint64()
        _check_return_code(self._call("get_realtime_usec", byref(microseconds)))
        return microseconds.value / 1e6

    def get_field(self, name: str) -> str:
        """Return the field `name` of the current entry, or "" if it is missing or corrupt."""
        data, size = c_void_p(), c_size_t()
        if self._call("get_data", name.encode(), byref(data), byref(size)) < 0:
            return ""
        value = ctypes.string_at(data, min(size.value, _MAX_FIELD_BYTES))[len(name) + 1 :]
        return value.decode(errors="replace")

    def _call(self, name: str, *arguments: object) -> int:
        return int(getattr(_load_library(), f"sd_journal_{name}")(self._handle, *arguments))


def _check_return_code(return_code: int) -> int:
    if return_code < 0:
        raise HostError(f"libsystemd: {os.strerror(-return_code)}")
    return return_code
