"""Parses what the kernel and systemd-oomd log about an OOM kill."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from autoops.host.linux.journal_query import query_journal
from autoops.host.types.system_events import OomKill

assert sys.platform == "linux"

# From mm/oom_kill.c. The first line exists since Linux 5.0, and is rate-limited.
_CONTEXT_LINE = re.compile(
    r"oom-kill:.*?(?:oom_memcg=(?P<limited>.*),)?task_memcg=(?P<cgroup>.*),task=.*,pid=(?P<pid>\d+),"
)
_KILLED_PROCESS_LINE = re.compile(r"Killed process (?P<pid>\d+) \((?P<name>.*)\) total-vm:")
_RESIDENT_KILOBYTES = re.compile(r"-rss:(\d+)kB")
_UNIT_OOMD_KILL = "MESSAGE_ID=d989611b15e44c9dbf31e3c81256e4ed"  # since systemd 251
_MAX_KERNEL_PRIORITY = 7  # a larger prefix has a facility, and so comes from user space


def read_kernel_kills() -> list[OomKill]:
    """Return the kills of this boot that are still in the kernel log, oldest first."""
    try:
        return parse_kernel_kills(_read_kmsg())
    except OSError:  # a member of the group `adm` may still read the journal's copy
        entries = query_journal("--dmesg", "--grep=oom-kill:|Killed process", limit=100)
        return parse_kernel_kills((entry.timestamp, entry.message) for entry in entries)


def parse_kernel_kills(messages: Iterable[tuple[float, str]]) -> list[OomKill]:
    """Return the kills in `messages`, which are (wall-clock time, kernel message) pairs."""
    kills, context = [], None
    for timestamp, message in messages:
        context = _CONTEXT_LINE.match(message) or context
        if process_match := _KILLED_PROCESS_LINE.search(message):
            cgroups = (
                context.groupdict("") if context and context["pid"] == process_match["pid"] else {}
            )
            path = cgroups.get("cgroup", "").split("/")
            units = [name for name in path if name.endswith((".service", ".scope"))]
            kill = OomKill(
                timestamp,
                process_name=process_match["name"],
                pid=int(process_match["pid"]),
                unit=units[-1] if units else "",
                memory_bytes=1024 * sum(map(int, _RESIDENT_KILOBYTES.findall(message))),
                limited_cgroup=cgroups.get("limited", ""),
            )
            kills.append(kill)
    return kills


def read_oomd_kills(since: float) -> list[OomKill]:
    entries = query_journal(f"--since=@{since:.6f}", "_PID=1", _UNIT_OOMD_KILL, limit=100)
    return [
        OomKill(entry.timestamp, "systemd-oomd", unit=entry.fields.get("UNIT", ""))
        for entry in entries
    ]


def _read_kmsg() -> Iterator[tuple[float, str]]:
    """Yield the time and text of each kernel message.

    Each read returns one record: `priority,sequence,microseconds,flags;message`.
    """
    boot_time = time.time() - time.monotonic()
    descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    try:
        with suppress(BlockingIOError):
            while True:
                with suppress(BrokenPipeError):  # that record has been overwritten
                    if not (record := os.read(descriptor, 8192)):
                        return
                    header, _, text = record.decode(errors="replace").partition(";")
                    priority, _, microseconds, *_ = header.split(",")
                    if int(priority) <= _MAX_KERNEL_PRIORITY:
                        # The kernel escapes a backslash, which unit names may contain.
                        message = text.partition("\n")[0].replace("\\x5c", "\\")
                        yield boot_time + int(microseconds) / 1e6, message
    finally:
        os.close(descriptor)
