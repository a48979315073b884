"""Decides whether a dump is suspect. Its baseline is a `SourceProfile` under the database's URL.

In that profile, `file_count` is 1 if the database had any row, and `data_bytes` is the dump's size.
"""

from autoops.tools.backups.assessment import SHRANK_KIND, SourceAssessment
from autoops.tools.backups.dumps.dumper import DatabaseDumper
from autoops.tools.backups.profiles import SourceBaseline, SourceProfile, is_nearly_emptied
from autoops.units import Size

_MIN_LOSS_BYTES = 16_000


def assess_dumps(
    file_assessment: SourceAssessment,
    dumper: DatabaseDumper,
    baseline: SourceBaseline,
    *,
    accept_sources: bool,
) -> SourceAssessment:
    """Return `file_assessment`, extended by the dumps that `dumper` has written."""
    # A database whose dump failed retains its baseline.
    next_baseline = {
        key: profile
        for key, profile in baseline.items()
        if any(key == str(url) if url.name else key.startswith(str(url)) for url in dumper.urls)
    }
    profiles, suspicions = dict(next_baseline), []
    for server, listed_urls in dumper.listed_urls.items():
        unlisted_urls = sorted(next_baseline.keys() - listed_urls)
        for url in (url for url in unlisted_urls if url.startswith(f"{server}/")):
            del profiles[url]
            if baseline[url].file_count:
                suspicions.append(f"{url} no longer exists")
            else:
                del next_baseline[url]
    for record in (record for record in dumper.records if record.database):
        previous = baseline.get(record.url, SourceProfile())
        profiles[record.url] = SourceProfile(int(record.has_rows), record.size_bytes)
        is_unrestored = previous.is_inherited and record.size_bytes * 2 < previous.data_bytes
        if is_unrestored or _has_shrunk(previous.data_bytes, record.size_bytes):
            suspicions.append(
                f"the dump of {record.url} shrank"
                f" from {Size(previous.data_bytes)} to {Size(record.size_bytes)}"
            )
        elif previous.file_count and not record.has_rows:
            suspicions.append(f"{record.url} no longer has any rows")
        else:
            peak_bytes = max(previous.data_bytes, record.size_bytes)
            next_baseline[record.url] = SourceProfile(int(record.has_rows), peak_bytes)
    if accept_sources:
        next_baseline, suspicions = profiles, []
    return SourceAssessment(
        file_assessment.kind or (SHRANK_KIND if suspicions else ""),
        "; ".join(filter(None, (file_assessment.summary, *suspicions))),
        file_assessment.baseline | next_baseline,
        file_assessment.profiles | profiles,
    )


def _has_shrunk(peak_bytes: int, size_bytes: int) -> bool:
    is_halved = size_bytes * 2 < peak_bytes and peak_bytes - size_bytes >= _MIN_LOSS_BYTES
    return is_halved or is_nearly_emptied(peak_bytes, size_bytes)
