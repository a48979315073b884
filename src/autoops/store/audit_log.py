"""The audit log, which also records the attempts that count against each budget."""

from collections.abc import Iterator

from autoops.codec import encode, escape_control_characters
from autoops.model import AuditEntry
from autoops.store.database import Table


class AuditLog(Table):
    def add(self, entry: AuditEntry, budget_key: str | None = None) -> None:
        """Insert `entry` and, in the same row, its charge against the budget `budget_key`."""
        self._db.write(
            "INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)",
            entry.id,
            float(entry.at.wall),
            entry.incident,
            entry.result.value,
            budget_key and escape_control_characters(budget_key),
            encode(entry),
        )

    def update(self, entry: AuditEntry) -> None:
        sql = "UPDATE journal SET result = ?, body = ? WHERE id = ?"
        self._db.write(sql, entry.result.value, encode(entry), entry.id)

    def get(self, entry_id: str) -> AuditEntry | None:
        return next(iter(self._select("id = ?", escape_control_characters(entry_id))), None)

    def list_for_incident(self, incident_id: str) -> list[AuditEntry]:
        return self._select("incident = ?", incident_id)

    def list_since(self, timestamp: float) -> list[AuditEntry]:
        return self._select("at >= ?", timestamp)

    def iter_since(self, timestamp: float) -> Iterator[AuditEntry]:
        """Yield the entries from `timestamp` on, oldest first, in constant memory."""
        sql = """SELECT at, rowid, body FROM journal WHERE (at, rowid) > (?, ?)
            ORDER BY at, rowid LIMIT 32"""
        cursor = (timestamp, 0)
        while rows := self._db.fetch_rows(sql, *cursor):
            yield from (self._db.decode(body, AuditEntry) for *_, body in rows)
            cursor = rows[-1][:2]

    def list_latest(self, limit: int) -> list[AuditEntry]:
        """Return the newest `limit` entries, oldest first."""
        return self._select(
            "rowid IN (SELECT rowid FROM journal ORDER BY rowid DESC LIMIT ?)", limit
        )

    def list_unfinished(self) -> list[AuditEntry]:
        return self._select("result = 'started'")

    def iter_budget_charges(self, budget_key: str, limit: int) -> Iterator[AuditEntry]:
        """Yield the newest `limit` attempts that count against the budget, oldest first."""
        newest_sql = "SELECT rowid FROM journal WHERE budget = ? ORDER BY rowid DESC LIMIT ?"
        return self._iter_entries(
            f"rowid IN ({newest_sql})", escape_control_characters(budget_key), limit
        )

    def reset_budget(self, budget_key: str) -> None:
        self._db.write(
            "UPDATE journal SET budget = NULL WHERE budget = ?",
            escape_control_characters(budget_key),
        )

    def _select(self, condition: str, *values: object) -> list[AuditEntry]:
        return list(self._iter_entries(condition, *values))

    def _iter_entries(self, condition: str, *values: object) -> Iterator[AuditEntry]:
        """Yield the matching entries in insertion order.

        They are decoded one at a time, because Python rarely returns the memory of many small
        objects to the operating system.
        """
        rows = self._db.fetch_rows(f"SELECT rowid, body FROM journal WHERE {condition}", *values)
        return (self._db.decode(body, AuditEntry) for _, body in sorted(rows))
