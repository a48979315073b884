"""The matches of one log inside its window, with similar lines grouped, in bounded memory."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from autoops.codec import escape_control_characters
from autoops.config.logs import LogConfig
from autoops.host import systemlog
from autoops.model import Finding, Instant, Status
from autoops.units import format_count
lazy from autoops.tools.logs.causes import extract_message

CONTAINER_SUBJECT_PREFIX = "container:"
MAX_GROUP_COUNT = 10
_BUCKET_COUNT = 60
_MAX_UNIT_COUNT = 20
_MAX_KEYS_PER_BLOCK = 100
_MAX_EXAMPLE_CHARS = 400
_MAX_CAUSE_CHARS = 160
_UNGROUPED_PATTERN = ""

_HEX_DIGITS = b"0123456789abcdefABCDEF"
_VARIABLE_TOKEN = re.compile(
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b"
    r"|\b(?:0x)?[0-9a-fA-F]{4,}(?:-[0-9a-fA-F]{4,}){4}\b"
    r"|\b(?:0x)?(?=[a-fA-F]*\d)[0-9a-fA-F]+\b|\b(?=[A-Za-z]*\d)[A-Za-z\d]{12,}\b"
    r"|(?<!\w)'[^'\s]*'|\d+"
)
_PLACEHOLDER_SEQUENCE = re.compile(r"#(?:[-+:.,/ T]*#)+Z?")


def extract_line_pattern(line: str) -> str:
    """Return `line` with `#` in place of its times, numbers, addresses, ids and quoted names."""
    return _PLACEHOLDER_SEQUENCE.sub("#", _VARIABLE_TOKEN.sub("#", line))


class TimeBucket(Struct):
    started_at: Instant = msgspec.field(name="at")
    counts: dict[str, int]
    first_at: float = 0.0
    """The wall-clock time of its earliest line; 0 if only `started_at` is known."""
    last_at: float = 0.0
    units: list[str] = []


class MatchWindow(Struct):
    buckets: list[TimeBucket] = msgspec.field(default=[], name="slots")
    examples: dict[str, str] = {}
    is_burst_active: bool = msgspec.field(default=False, name="raised")
    writer_units: list[str] = []
    """The units that had the file open when the burst began."""
    limit_reached_at: Instant | None = msgspec.field(default=None, name="limit_reached")
    """When `match_count` reached the limit, while the burst is deferred."""

    @property
    def match_count(self) -> int:
        return sum(sum(bucket.counts.values()) for bucket in self.buckets)

    def expire(self, table: LogConfig, now: Instant) -> bool:
        """Delete the buckets that are older than the window, and return whether there were any."""
        previous_bucket_count = len(self.buckets)
        while self.buckets and now.seconds_since(self.buckets[0].started_at) >= table.window:
            del self.buckets[0]
        return len(self.buckets) < previous_bucket_count

    def add(
        self,
        lines: Sequence[bytes],
        table: LogConfig,
        now: Instant,
        times: Sequence[float] = (),
        units: Iterable[str] = (),
    ) -> None:
        """Count `lines`. `times` are their wall-clock times, if known, and `units` wrote them."""
        if (
            not self.buckets
            or now.seconds_since(self.buckets[-1].started_at) >= table.window / _BUCKET_COUNT
        ):
            self.buckets.append(TimeBucket(now, {}))
        bucket, times = self.buckets[-1], times or (float(now.wall),)
        bucket.first_at = min(bucket.first_at or times[0], *times)
        bucket.last_at = max(bucket.last_at, *times)
        bucket.units = sorted({*bucket.units, *units})[:_MAX_UNIT_COUNT]
        counts = bucket.counts
        # Group by a cheap key first, since extracting the pattern of every line is slow.
        group_keys = [line[:_MAX_EXAMPLE_CHARS].translate(None, _HEX_DIGITS) for line in lines]
        examples, ungrouped_count = dict(zip(group_keys, lines, strict=True)), len(lines)
        for group_key, line_count in Counter(group_keys).most_common(_MAX_KEYS_PER_BLOCK):
            text = examples[group_key][: 4 * _MAX_EXAMPLE_CHARS].decode(errors="ignore")
            example = text.replace("\t", " ").strip()[:_MAX_EXAMPLE_CHARS]
            pattern = extract_line_pattern(example)
            self.examples[pattern] = example
            counts[pattern] = counts.get(pattern, 0) + line_count
            ungrouped_count -= line_count
        counts[_UNGROUPED_PATTERN] = counts.get(_UNGROUPED_PATTERN, 0) + ungrouped_count
        self._retain_largest_groups()

    def evaluate_burst(self, subject: str, table: LogConfig) -> Finding | None:
        """Return a finding during a burst, which ends at half the limit to prevent flapping."""
        match_count = self.match_count
        self.is_burst_active = match_count >= table.limit or (
            self.is_burst_active and 2 * match_count > table.limit
        )
        if not self.is_burst_active:
            return None
        groups = [
            {
                "pattern": escape_control_characters(pattern),
                "count": line_count,
                "example": escape_control_characters(self.examples[pattern]),
            }
            for pattern, line_count in self._count_by_pattern().most_common(MAX_GROUP_COUNT)
        ]
        noun = "matching line" if table.match else "error line"
        summary = f"{format_count(match_count, noun)} in {subject} within {table.window}"
        if groups:
            share_text = "" if groups[0]["count"] == match_count else f"{groups[0]['count']:,} of "
            summary = f"{_format_cause(subject, str(groups[0]['example']))} ({share_text}{summary})"
        return Finding(
            "logs",
            subject,
            "error_burst",
            Status.WARNING,
            summary,
            {
                "matches": match_count,
                "limit": table.limit,
                "groups": groups,
                "first_at": min(
                    bucket.first_at or float(bucket.started_at.wall) for bucket in self.buckets
                ),
                "last_at": max(
                    bucket.last_at or float(bucket.started_at.wall) for bucket in self.buckets
                ),
                "units": sorted(
                    set(self.writer_units).union(*(bucket.units for bucket in self.buckets))
                ),
            },
            advice="Investigate the errors. If harmless, add a pattern to `ignore` in [[log]].",
        )

    def _count_by_pattern(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for bucket in reversed(self.buckets):  # so that the newer pattern wins a tie
            totals.update(bucket.counts)
        del totals[_UNGROUPED_PATTERN]
        return totals

    def _retain_largest_groups(self) -> None:
        if len(self.examples) <= 2 * MAX_GROUP_COUNT:
            return
        largest_groups = self._count_by_pattern().most_common(2 * MAX_GROUP_COUNT)
        self.examples = {pattern: self.examples[pattern] for pattern, _ in largest_groups}
        for bucket in self.buckets:
            total = sum(bucket.counts.values())
            bucket.counts = {
                pattern: bucket.counts[pattern]
                for pattern in self.examples
                if pattern and pattern in bucket.counts
            }
            bucket.counts[_UNGROUPED_PATTERN] = total - sum(bucket.counts.values())


def _format_cause(subject: str, example: str) -> str:
    source = ""
    if subject == systemlog.LOG_NAME or subject.startswith(CONTAINER_SUBJECT_PREFIX):
        source, _, example = example.partition(": ")  # their lines are `SOURCE: MESSAGE`
    cause = extract_message(example).strip()
    cause = cause if len(cause) <= _MAX_CAUSE_CHARS else f"{cause[:_MAX_CAUSE_CHARS]}..."
    return escape_control_characters(f"{source}: {cause}" if source else cause)
