"""The persistent state of autoops, in one SQLite file."""

from pathlib import Path

from autoops.store.audit_log import AuditLog
from autoops.store.database import Database
from autoops.store.incidents import IncidentTable
from autoops.store.key_value import KeyValueStore
from autoops.store.outbox import Outbox
from autoops.store.records import RecordTable
from autoops.store.samples import RETENTION_BY_STEP_S, SampleTable
from autoops.units import DAY

FILE_NAME = "autoops.db"
RETENTION_S = 400 * DAY
MAX_ROW_COUNT = 10_000
"""The rows that `Store.prune` retains in each history table and of each record kind, at most."""


class Store(Database):
    def __init__(self, directory: Path, *, volatile_directory: Path, write: bool) -> None:
        super().__init__(directory / FILE_NAME, volatile_directory / FILE_NAME, write=write)
        self.key_value = KeyValueStore(self)
        self.incidents = IncidentTable(self)
        self.audit_log = AuditLog(self)
        self.outbox = Outbox(self)
        self.records = RecordTable(self)
        self.samples = SampleTable(self)

    def prune(self, now: float) -> None:
        """Delete old history, but never an unresolved incident or an undelivered alert."""
        for step_s, retention_s in RETENTION_BY_STEP_S.items():
            self.write(
                "DELETE FROM samples WHERE step = ? AND at < ?", step_s, now - retention_s - step_s
            )
        prunable_tables: list[tuple[str, str, tuple[str, ...]]] = [
            ("incidents", "resolved_at IS NOT NULL", ()),
            ("journal", "result != 'started'", ()),
            ("outbox", "delivered_at IS NOT NULL", ()),
            *(
                ("records", "kind = ?", row)
                for row in self.fetch_rows("SELECT DISTINCT kind FROM records")
            ),
        ]
        for table, condition, values in prunable_tables:
            # Retain the newest 100 rows regardless of age, in case the clock has jumped ahead.
            nth_row_sql = (
                f"SELECT rowid FROM {table} WHERE {condition} ORDER BY rowid DESC LIMIT 1 OFFSET ?"
            )
            self.write(
                f"DELETE FROM {table} WHERE {condition}"
                f" AND (rowid <= ({nth_row_sql}) OR (at < ? AND rowid <= ({nth_row_sql})))",
                *(*values, *values, MAX_ROW_COUNT, now - RETENTION_S, *values, 100),
            )
        self.vacuum()
