"""Deletes the stored data of a subject that no longer exists."""

from autoops.store.database import Database

# By table, the SQL expression for the subject of a row.
_SUBJECT_SQL_BY_TABLE = {
    "memory": "key",
    "samples": "series",
    "records": "coalesce(json_extract(body, '$.subject'), json_extract(body, '$.job'))",
}


def purge_subject(database: Database, name: str) -> None:
    """Delete the stored state, samples and history records of the subject `name`.

    `name` must be a whole component of a key or subject, delimited by colons or path separators.
    Incidents and the audit log are not changed.
    """
    for table, subject_sql in _SUBJECT_SQL_BY_TABLE.items():
        components_sql = f"':' || replace(replace({subject_sql}, '/', ':'), '\\', ':') || ':'"
        database.write(f"DELETE FROM {table} WHERE instr({components_sql}, ?)", f":{name}:")
