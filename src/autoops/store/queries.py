"""Queries that filter and aggregate history inside SQLite, so that few rows are decoded."""

from autoops.model import HistoryRecord, Incident
from autoops.store.database import Database

_IS_DRILL = "json_extract(incidents.body, '$.drill') IS NOT NULL"


def get_incident_page(
    database: Database, *, drills: bool, limit: int, offset: int = 0
) -> list[Incident]:
    """Return one page of either the real incidents or the drill incidents, newest first."""
    sql = f"SELECT body FROM incidents WHERE ({_IS_DRILL}) = ? ORDER BY at DESC LIMIT ? OFFSET ?"
    return [
        database.decode(body, Incident)
        for (body,) in database.fetch_rows(sql, drills, limit, offset)
    ]


def list_worst_incidents(
    database: Database, start: float, bucket_s: float
) -> list[tuple[Incident, int]]:
    """Return the worst real incident and the incident count of each `bucket_s` interval."""
    # Beside max(), SQLite takes a bare column from the row that holds the maximum.
    rows = database.fetch_rows(
        f"""SELECT body, count(*), max(json_extract(body, '$.finding.severity') = 'CRITICAL')
            FROM incidents WHERE at >= ? AND NOT {_IS_DRILL} GROUP BY CAST(at / ? AS INTEGER)""",
        start,
        bucket_s,
    )
    return [(database.decode(body, Incident), count) for body, count, _ in rows]


def list_worst_drills[R: HistoryRecord](
    database: Database, record_type: type[R], start: float, bucket_s: float
) -> list[tuple[R, int]]:
    """Return the worst unskipped drill and the drill count of each `bucket_s` interval."""
    rows = database.fetch_rows(
        """SELECT body, count(*),
                  max(json_extract(body, '$.outcome') IN ('missed', 'unrepaired')
                      OR NOT json_extract(body, '$.clean'))
           FROM records WHERE kind = ? AND at >= ? AND json_extract(body, '$.outcome') != 'skipped'
           GROUP BY CAST(at / ? AS INTEGER)""",
        record_type.__struct_config__.tag,
        start,
        bucket_s,
    )
    return [(database.decode(body, record_type), count) for body, count, _ in rows]


def list_latest_per_group[R: HistoryRecord](
    database: Database, record_type: type[R], *fields: str
) -> list[R]:
    """Return the last record for each combination of values of `fields`, oldest first."""
    json_paths = [f"$.{field}" for field in fields]
    group_sql = f"json_extract(body{', ?' * len(json_paths)})"
    latest_sql = f"SELECT max(rowid) FROM records WHERE kind = ? GROUP BY {group_sql}"
    sql = f"SELECT body FROM records WHERE rowid IN ({latest_sql}) ORDER BY rowid"
    rows = database.fetch_rows(sql, record_type.__struct_config__.tag, *json_paths)
    return [database.decode(body, record_type) for (body,) in rows]


def count_incidents_by_check(database: Database, since: float) -> dict[str, int]:
    """Count the incidents opened from `since` on, excluding those of drills."""
    sql = f"""SELECT check_name, count(*) FROM incidents
        WHERE at >= ? AND NOT {_IS_DRILL} GROUP BY check_name"""
    return dict(database.fetch_rows(sql, since))


def count_repairs_by_result(database: Database, since: float) -> dict[str, int]:
    """Count the audited repairs from `since` on, excluding drills and escalations."""
    sql = f"""
        SELECT result, count(*) FROM journal INDEXED BY journal_by_time
        JOIN incidents ON incidents.id = journal.incident
        WHERE journal.at >= ? AND json_extract(journal.body, '$.action') != 'escalate'
            AND NOT {_IS_DRILL}
        GROUP BY result"""
    return dict(database.fetch_rows(sql, since))
