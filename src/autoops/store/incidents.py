"""Incidents, open and past."""

from autoops.codec import encode, escape_control_characters
from autoops.model import Incident, IncidentState
from autoops.store.database import Table


class IncidentTable(Table):
    def get(self, incident_id: str) -> Incident | None:
        return next(iter(self._select("id = ?", escape_control_characters(incident_id))), None)

    def list_unresolved(self, check: str | None = None) -> list[Incident]:
        if check:
            return self._select("resolved_at IS NULL AND check_name = ?", check)
        return self._select("resolved_at IS NULL")

    def list_since(self, timestamp: float) -> list[Incident]:
        """Return the incidents that were unresolved at or after `timestamp`, oldest first."""
        return self._select("resolved_at IS NULL OR resolved_at >= ?", timestamp)

    def list_latest(self, limit: int) -> list[Incident]:
        """Return the newest `limit` incidents and all unresolved ones, oldest first."""
        newest_sql = "SELECT id FROM incidents ORDER BY at DESC LIMIT ?"
        return self._select(f"resolved_at IS NULL OR id IN ({newest_sql})", limit)

    def save(self, incident: Incident) -> None:
        self._db.write(
            "REPLACE INTO incidents VALUES (?, ?, ?, ?, ?)",
            incident.id,
            incident.finding.check,
            float(incident.opened_at.wall),
            float(incident.state_changed_at.wall)
            if incident.state is IncidentState.RESOLVED
            else None,
            encode(incident),
        )

    def _select(self, condition: str, *values: object) -> list[Incident]:
        # Sort in Python: with ORDER BY, SQLite may not use the index of unresolved incidents.
        rows = self._db.fetch_rows(f"SELECT at, body FROM incidents WHERE {condition}", *values)
        return [self._db.decode(body, Incident) for _, body in sorted(rows)]
