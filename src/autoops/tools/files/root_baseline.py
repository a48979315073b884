"""Queries and updates one root's rows of the baseline. `baseline` describes the columns."""

import sys
from collections.abc import Iterable, Iterator
from operator import itemgetter
from os import fsdecode, fsencode
from typing import Any, NamedTuple

from autoops.tools.files.baseline import ROOT_COLUMNS, BaselineDatabase, RootMetadata

PAGE_ROW_COUNT = 1000
CAUSE_TAMPERING = ""
"""The cause of a difference that has no legitimate explanation."""

_SQL_MATCH_PATH = "root = ?1 AND folder = ?2 AND name = ?3"
_SQL_MATCH_DESCENDANTS = "root = ?1 AND folder >= ?2 AND folder < ?3"
_SQL_SELECT_ENTRIES = "SELECT folder, name, good, seen, told, package, cause FROM entries"
_SQL_ACCEPT_ENTRIES = "UPDATE entries SET good = seen, due = NULL, told = NULL, cause = NULL"
_SQL_CHANGE_TYPE = (
    "CASE WHEN good IS NULL THEN 'added' WHEN seen IS NULL THEN 'removed' ELSE 'changed' END"
)
# Without `INDEXED BY`, SQLite reads every entry of the root by its primary key.
_SQL_WHERE_REPORTED = "INDEXED BY entries_told WHERE root = ?1 AND told IS NOT NULL"
_SQL_WHERE_DUE = "INDEXED BY entries_due WHERE root = ?1 AND due IS NOT NULL"
_SQL_WHERE_UNREADABLE = "INDEXED BY entries_unread WHERE root = ?1 AND problem IS NOT NULL"
_SQL_WHERE_UNCLASSIFIED = (
    "INDEXED BY entries_unclassified WHERE root = ?1 AND good IS NOT seen AND cause IS NULL"
)
_FILESYSTEM_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
"""The codec of `fsencode`. sqlite3 binds a `bytearray` faster than `bytes`, which it adapts."""

type FileObservation = tuple[str, str, str, str | None, float]
"""The directory (with a trailing slash), name, state line, stat signature and due time."""


class BaselineRow(NamedTuple):
    path: str
    expected_state: str | None
    observed_state: str | None
    reported_at: float | None
    package: str | None
    cause: str | None


class RootBaseline:
    def __init__(self, database: BaselineDatabase, metadata: RootMetadata) -> None:
        self.database = database
        self.metadata = metadata
        """A snapshot from when this object was created; see `read_metadata`."""
        self._root_id = metadata.id

    def read_metadata(self) -> RootMetadata:
        """Return the current metadata, which another process may have changed."""
        return self.database.find_root_metadata("id", self._root_id) or self.metadata

    def get_row(self, path: str) -> BaselineRow | None:
        return next(iter(self._select_rows(f"WHERE {_SQL_MATCH_PATH}", *_encode_key(path))), None)

    def get_observed_state(self, path: str) -> str | None:
        return row.observed_state if (row := self.get_row(path)) else None

    def get_stat_signatures(self, directory: str) -> dict[str, str | None] | None:
        """Return the signatures by name, or None if `directory` exceeds `PAGE_ROW_COUNT` rows."""
        sql = "SELECT name, stamp FROM entries WHERE root = ? AND folder = ? LIMIT ?"
        rows = self._execute_sql(sql, fsencode(directory), PAGE_ROW_COUNT + 1)
        return (
            {fsdecode(name): stat_signature for name, stat_signature in rows}
            if len(rows) <= PAGE_ROW_COUNT
            else None
        )

    def get_stat_signature(self, path: str) -> str | None:
        """Return None if `path` has no row, and "" if its row has no signature."""
        sql = f"SELECT coalesce(stamp, '') FROM entries WHERE {_SQL_MATCH_PATH}"
        rows = self._execute_sql(sql, *_encode_key(path))
        return rows[0][0] if rows else None

    def count_entries(self, directory: str | None = None) -> int:
        sql = "SELECT count(*) FROM entries WHERE root = ? AND "
        if directory is None:
            return int(self._execute_sql(sql + "seen LIKE 'file%'")[0][0])
        return int(self._execute_sql(sql + "folder = ?", fsencode(directory))[0][0])

    def list_names(self, directory: str) -> Iterator[str]:
        sql = (
            "SELECT name FROM entries WHERE root = ? AND folder = ? AND name > ? ORDER BY 1 LIMIT ?"
        )
        page = [(b"",)]
        while page := self._execute_sql(sql, fsencode(directory), page[-1][0], PAGE_ROW_COUNT):
            yield from (fsdecode(name) for (name,) in page)

    def record_observations(
        self, observations: Iterable[FileObservation], *, is_initial_scan: bool
    ) -> None:
        """Store `observations`. In an initial scan, a path's first state is its expected state."""
        insert_values_sql = "?3, ?3, ?4, NULL" if is_initial_scan else "NULL, ?3, ?4, ?5"
        # In key order, SQLite rebalances fewer pages.
        sorted_observations = sorted(observations, key=itemgetter(0, 1))
        self.database.execute_many(
            f"""INSERT INTO entries (root, folder, name, good, seen, stamp, due)
            VALUES ({self._root_id}, ?1, ?2, {insert_values_sql})
            ON CONFLICT (root, folder, name) DO UPDATE SET
                good = {"coalesce(good, ?3)" if is_initial_scan else "good"},
                seen = ?3, stamp = ?4, problem = NULL,
                cause = CASE WHEN good IS NOT ?3 AND (seen IS ?3 OR cause != '') THEN cause END,
                told = CASE WHEN good IS NOT ?3 THEN told END,
                due = CASE WHEN good IS ?3 THEN NULL WHEN seen IS ?3 THEN due
                    ELSE min(coalesce(due, ?5), ?5) END""",
            [
                (
                    bytearray(directory, *_FILESYSTEM_CODEC),
                    bytearray(name, *_FILESYSTEM_CODEC),
                    state,
                    stat_signature,
                    due_at,
                )
                for directory, name, state, stat_signature, due_at in sorted_observations
            ],
        )

    def mark_missing(self, path: str, due_at: float, *, include_self: bool = True) -> None:
        """Record that the descendants of `path` are absent and, if `include_self`, `path` too."""
        with self.database.transaction():
            for where, key in _build_subtree_conditions(path)[0 if include_self else 1 :]:
                self._execute_sql(f"DELETE FROM entries WHERE {where} AND good IS NULL", *key)
                self._execute_sql(
                    "UPDATE entries SET seen = NULL, stamp = NULL, problem = NULL,"
                    " cause = CASE WHEN seen IS NULL OR cause != '' THEN cause END,"
                    " due = CASE WHEN seen IS NULL THEN due ELSE ?4 END"
                    f" WHERE {where} AND (seen IS NOT NULL OR problem IS NOT NULL)",
                    *key,
                    due_at,
                )

    def mark_unreadable(self, path: str, read_error: str) -> None:
        self._execute_sql(
            "INSERT INTO entries (root, folder, name, problem) VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT (root, folder, name) DO UPDATE SET problem = ?4, stamp = NULL",
            *_encode_key(path),
            read_error,
        )

    def delete_subtree(self, path: str) -> None:
        for where, key in _build_subtree_conditions(path):
            self._execute_sql(f"DELETE FROM entries WHERE {where}", *key)

    def accept_path(self, path: str, *, recursive: bool = False) -> int:
        """Make the observed state the expected one, and return how many paths differed."""
        accepted_count = 0
        with self.database.transaction():
            for where, key in _build_subtree_conditions(path)[: 2 if recursive else 1]:
                self._execute_sql(
                    f"{_SQL_ACCEPT_ENTRIES} WHERE {where} AND (good IS NOT seen OR due)", *key
                )
                accepted_count += self.database.fetch_rows("SELECT changes()")[0][0]
                self._execute_sql(
                    f"DELETE FROM entries WHERE {where} AND good IS NULL AND problem IS NULL", *key
                )
        return accepted_count

    def get_next_due_time(self) -> float | None:
        rows = self._execute_sql(f"SELECT due FROM entries {_SQL_WHERE_DUE} ORDER BY due LIMIT 1")
        return rows[0][0] if rows else None

    def list_due(self, until: float, limit: int = PAGE_ROW_COUNT) -> list[BaselineRow]:
        return self._select_rows(
            f"{_SQL_WHERE_DUE} AND due <= ?2 ORDER BY due LIMIT ?3", until, limit
        )

    def clamp_due_times(self, max_due_at: float, now: float) -> None:
        """Reset to `now` the due times after `max_due_at`, which result from a clock set back."""
        self._execute_sql(
            "UPDATE entries INDEXED BY entries_due SET due = ?3 WHERE root = ?1 AND due > ?2",
            max_due_at,
            now,
        )

    def mark_reported(self, path: str, reported_at: float) -> None:
        self._execute_sql(
            f"UPDATE entries SET due = NULL, told = ?4 WHERE {_SQL_MATCH_PATH}",
            *_encode_key(path),
            reported_at,
        )
        self._execute_sql("UPDATE roots SET news = news + 1 WHERE id = ?1")

    def list_reported(self, limit: int, change_type: str | None = None) -> list[BaselineRow]:
        """Return reported differences in key order, so that a directory precedes its entries."""
        return self._select_rows(
            f"{_SQL_WHERE_REPORTED} AND coalesce(?2 = {_SQL_CHANGE_TYPE}, 1)"
            " ORDER BY folder, name LIMIT ?3",
            change_type,
            limit,
        )

    def count_reported_by_type(self) -> dict[str, int]:
        counts = dict.fromkeys(("added", "changed", "removed"), 0)
        sum_columns = ", ".join(
            f"total({_SQL_CHANGE_TYPE} = '{change_type}')" for change_type in counts
        )
        totals = self._execute_sql(f"SELECT {sum_columns} FROM entries {_SQL_WHERE_REPORTED}")[0]
        return {change_type: int(total) for change_type, total in zip(counts, totals, strict=True)}

    def list_unclassified(self, limit: int) -> list[BaselineRow]:
        return self._select_rows(f"{_SQL_WHERE_UNCLASSIFIED} LIMIT ?2", limit)

    def set_cause(self, path: str, cause: str) -> None:
        """Set the cause. Any but `CAUSE_TAMPERING` survives later changes to the difference."""
        self._execute_sql(
            f"UPDATE entries SET cause = ?4 WHERE {_SQL_MATCH_PATH}", *_encode_key(path), cause
        )

    def classify_remaining(self, cause: str) -> None:
        index, _, condition = _SQL_WHERE_UNCLASSIFIED.partition(" WHERE ")
        self._execute_sql(f"UPDATE entries {index} SET cause = ?2 WHERE {condition}", cause)

    def count_causes(self, *, reported_only: bool = True) -> dict[str, int]:
        """Count the differences by cause, except `CAUSE_TAMPERING`."""
        scope = _SQL_WHERE_REPORTED if reported_only else "WHERE root = ?1 AND good IS NOT seen"
        sql = f"SELECT cause, count(*) FROM entries {scope} AND cause != '' GROUP BY cause"
        return dict(self._execute_sql(sql))

    def list_differences(self) -> Iterator[BaselineRow]:
        return self._iter_rows("good IS NOT seen")

    def is_original_tree(self, path: str) -> bool:
        """Return whether the tree at `path` has an unchanged file, or has no difference."""

        def has_row(condition: str) -> bool:
            sql = "SELECT 1 FROM entries WHERE {} AND {} LIMIT 1"
            return any(
                self._execute_sql(sql.format(where, condition), *key)
                for where, key in _build_subtree_conditions(path)
            )

        return has_row("good = seen AND good LIKE 'file%'") or not has_row("good IS NOT seen")

    def get_read_errors(self, limit: int) -> tuple[int, dict[str, str]]:
        """Return the number of unreadable paths, and the errors of the first `limit` by path."""
        unreadable_count = self._execute_sql(
            f"SELECT count(*) FROM entries {_SQL_WHERE_UNREADABLE}"
        )[0][0]
        sql = f"SELECT folder, name, problem FROM entries {_SQL_WHERE_UNREADABLE} LIMIT ?2"
        rows = self._execute_sql(sql, limit)
        return unreadable_count, {
            fsdecode(directory + name): read_error for directory, name, read_error in rows
        }

    def set_package_owners(self, owners: Iterable[tuple[str, str | None]]) -> None:
        self.database.execute_many(
            f"UPDATE entries SET package = ?4 WHERE {_SQL_MATCH_PATH} AND package IS NOT ?4",
            ((self._root_id, *_encode_key(path), package) for path, package in owners),
        )

    def has_packages(self) -> bool:
        sql = "SELECT 1 FROM entries WHERE root = ? AND package IS NOT NULL LIMIT 1"
        return bool(self._execute_sql(sql))

    def mark_owners_unconfirmed(self) -> None:
        """Prefix `?` to the package of each removed path, until `set_package_owners` resets it."""
        self._execute_sql(
            "UPDATE entries SET package = '?' || package"
            " WHERE root = ?1 AND seen IS NULL AND package NOT LIKE '?%'"
        )

    def list_unconfirmed_owners(self) -> Iterator[tuple[str, str]]:
        """Yield each removed path that its package no longer lists, with that package."""
        for row in self._iter_rows("seen IS NULL AND package LIKE '?%'"):
            yield row.path, (row.package or "").removeprefix("?")

    def update_metadata(self, **fields: float | str) -> None:
        """Set the stored values of the named fields of `RootMetadata`, in the given order."""
        for name, value in fields.items():
            column = ROOT_COLUMNS[name]
            self._execute_sql(
                f"UPDATE roots SET {column} = ?2 WHERE id = ?1 AND {column} != ?2",
                fsencode(value) if isinstance(value, str) else value,
            )

    def list_unsaved(self) -> Iterator[BaselineRow]:
        """Yield the unchanged regular files that have no copy in the content store."""
        saved_copy_sql = "SELECT 1 FROM saved WHERE saved.root = ?1 AND digest = substr(good, -64)"
        return self._iter_rows(
            f"good LIKE 'file%' AND good = seen AND NOT EXISTS ({saved_copy_sql})"
        )

    def get_saved_bytes(self) -> int:
        sql = "SELECT total(size) FROM saved WHERE root = ?"
        return int(self._execute_sql(sql)[0][0])

    def record_saved_copy(self, digest: str, size: int) -> None:
        self._execute_sql("REPLACE INTO saved VALUES (?1, ?2, ?3)", digest, size)

    def release_saved_copies(self, *, release_all: bool) -> Iterator[str]:
        """Delete the rows of the copies that no expected state needs, and yield their digests."""
        sql = f"""SELECT digest FROM saved WHERE root = ?1 AND (?2 OR digest NOT IN (
            SELECT substr(good, -64) FROM entries WHERE root = ?1 AND good LIKE 'file%'
        )) LIMIT {PAGE_ROW_COUNT}"""
        while page := self._execute_sql(sql, release_all):
            self.database.execute_many(
                f"DELETE FROM saved WHERE root = {self._root_id} AND digest = ?", page
            )
            yield from (digest for (digest,) in page)

    def _iter_rows(self, condition: str) -> Iterator[BaselineRow]:
        """Yield every row that meets the SQL `condition`, reading one page at a time."""
        page_clause = f"AND ({condition}) ORDER BY folder, name LIMIT {PAGE_ROW_COUNT}"
        page = self._select_rows(f"WHERE root = ?1 {page_clause}")
        while page:
            yield from page
            last_key = _encode_key(page[-1].path)
            page = self._select_rows(
                f"WHERE root = ?1 AND (folder, name) > (?2, ?3) {page_clause}", *last_key
            )

    def _execute_sql(self, sql: str, *parameters: object) -> list[Any]:
        """Execute `sql` with the root's id as its first parameter, and return the rows."""
        return self.database.fetch_rows(sql, self._root_id, *parameters)

    def _select_rows(self, clauses: str, *parameters: object) -> list[BaselineRow]:
        rows = self._execute_sql(f"{_SQL_SELECT_ENTRIES} {clauses}", *parameters)
        return [
            BaselineRow(fsdecode(directory + name), *other_columns)
            for directory, name, *other_columns in rows
        ]


def split_path(path: str) -> tuple[str, str]:
    directory, separator, name = path.rpartition("/")
    return directory + separator, name


def is_within(path: str, ancestor: str) -> bool:
    """Return whether the baseline path `path` is `ancestor` or is below it."""
    return f"{path}/".startswith(f"{ancestor}/")


def _encode_key(path: str) -> tuple[bytes, bytes]:
    directory, name = split_path(path)
    return fsencode(directory), fsencode(name)


def _build_subtree_conditions(path: str) -> list[tuple[str, tuple[bytes, bytes]]]:
    """Return SQL conditions for `path` and for its descendants.

    The descendants are the range from `path + "/"` to `path + "0"`, since "0" follows "/" in ASCII.
    """
    return [
        (_SQL_MATCH_PATH, _encode_key(path)),
        (_SQL_MATCH_DESCENDANTS, (fsencode(path + "/"), fsencode(path + "0"))),
    ]
