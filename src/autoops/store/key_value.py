"""Small typed values by key, such as cursors, threshold states, baselines and leases."""

from autoops.codec import encode, escape_control_characters
from autoops.store.database import Table


class KeyValueStore(Table):
    """A key starts with its owner: `logs:/var/log/app.log`. The `autoops` group can read all."""

    def get[T](self, key: str, value_type: type[T]) -> T | None:
        rows = self._db.fetch_rows(
            "SELECT body FROM memory WHERE key = ?", escape_control_characters(key)
        )
        return self._db.decode(rows[0][0], value_type) if rows else None

    def get_by_prefix[T](self, prefix: str, value_type: type[T]) -> dict[str, T]:
        """Return every value whose key starts with `prefix`, by the rest of its key."""
        sql = "SELECT key, body FROM memory WHERE key >= ? AND key < ?"
        rows = self._db.fetch_rows(sql, prefix, prefix + "\U0010ffff")
        return {key.removeprefix(prefix): self._db.decode(body, value_type) for key, body in rows}

    def get_keys(self, prefix: str) -> list[str]:
        """Return the rest of each key that starts with `prefix`."""
        sql = "SELECT key FROM memory WHERE key >= ? AND key < ?"
        rows = self._db.fetch_rows(sql, prefix, prefix + "\U0010ffff")
        return [key.removeprefix(prefix) for (key,) in rows]

    def put(self, key: str, value: object) -> None:
        self._db.write(
            "REPLACE INTO memory VALUES (?, ?)", escape_control_characters(key), encode(value)
        )

    def delete(self, key: str) -> None:
        self._db.write("DELETE FROM memory WHERE key = ?", escape_control_characters(key))
