"""History records: changes, cycles, drills, backups and Claude's usage."""

from autoops.codec import encode
from autoops.model import HistoryRecord, generate_id
from autoops.store.database import Table


class RecordTable(Table):
    def add(self, record: HistoryRecord) -> None:
        self.put(generate_id(), record)

    def put(self, record_id: str, record: HistoryRecord) -> None:
        """Insert `record`, replacing any record that has `record_id`."""
        row = (record_id, record.__struct_config__.tag, float(record.at), encode(record))
        self._db.write("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", *row)

    def list_since[R: HistoryRecord](self, record_type: type[R], timestamp: float) -> list[R]:
        """Return the records from `timestamp` on, oldest first."""
        sql = "SELECT body FROM records WHERE kind = ? AND at >= ? ORDER BY at, rowid"
        rows = self._db.fetch_rows(sql, record_type.__struct_config__.tag, timestamp)
        return [self._db.decode(body, record_type) for (body,) in rows]

    def list_latest[R: HistoryRecord](
        self, record_type: type[R], limit: int, **fields: str
    ) -> list[R]:
        """Return the last `limit` records whose string `fields` match, oldest first."""
        conditions = " AND json_extract(body, ?) = ?" * len(fields)
        values = [part for name, value in fields.items() for part in (f"$.{name}", value)]
        sql = f"SELECT body FROM records WHERE kind = ?{conditions} ORDER BY rowid DESC LIMIT ?"
        rows = self._db.fetch_rows(sql, record_type.__struct_config__.tag, *values, limit)
        return [self._db.decode(body, record_type) for (body,) in reversed(rows)]
