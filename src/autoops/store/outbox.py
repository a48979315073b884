"""The queue of alerts for each receiver."""

from collections.abc import Iterable

from autoops.codec import encode
from autoops.model import Alert
from autoops.store.database import Table
from autoops.units import Timestamp

MAX_PENDING_COUNT = 1000
"""The limit for each receiver. The oldest alerts are dropped, which bounds disk and memory use."""


class Outbox(Table):
    def add(self, alert: Alert, receivers: Iterable[str], *, delivered: bool = False) -> None:
        timestamp, body = float(alert.at), encode(alert)
        rows = [
            (alert.id, key, timestamp, timestamp if delivered else None, body) for key in receivers
        ]
        self._db.write_many("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?, ?)", rows)
        self._db.write_many(
            f"""DELETE FROM outbox WHERE rowid IN (
                SELECT rowid FROM outbox WHERE receiver = ? AND delivered_at IS NULL
                ORDER BY rowid DESC LIMIT -1 OFFSET {MAX_PENDING_COUNT})""",
            [(key,) for _, key, *_ in rows],
        )

    def count_pending(self) -> dict[str, int]:
        """Return the number of undelivered alerts, by receiver."""
        sql = "SELECT receiver, count(*) FROM outbox WHERE delivered_at IS NULL GROUP BY receiver"
        return dict(self._db.fetch_rows(sql))

    def list_pending(self, receiver: str) -> list[Alert]:
        sql = "SELECT body FROM outbox WHERE receiver = ? AND delivered_at IS NULL ORDER BY rowid"
        return [self._db.decode(body, Alert) for (body,) in self._db.fetch_rows(sql, receiver)]

    def has_incident(self, receiver: str, incident_id: str) -> bool:
        """Return whether an alert about `incident_id` has been queued for `receiver`."""
        sql = "SELECT 1 FROM outbox WHERE id GLOB ? AND receiver = ? LIMIT 1"
        return bool(self._db.fetch_rows(sql, f"{incident_id}-*", receiver))

    def mark_delivered(self, receiver: str, alert_ids: Iterable[str], timestamp: Timestamp) -> None:
        sql = "UPDATE outbox SET delivered_at = ? WHERE id = ? AND receiver = ?"
        self._db.write_many(sql, [(float(timestamp), alert_id, receiver) for alert_id in alert_ids])

    def discard_pending(self, receiver: str) -> None:
        self._db.write("DELETE FROM outbox WHERE receiver = ? AND delivered_at IS NULL", receiver)

    def get_last_delivery_time(self) -> Timestamp | None:
        [(timestamp,)] = self._db.fetch_rows("SELECT max(delivered_at) FROM outbox")
        return Timestamp(timestamp) if timestamp else None
