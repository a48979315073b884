"""The store's format. Version N is the first N migrations; a released one is never edited.

Bodies are JSON. Their types may gain fields with defaults; any other change needs a migration.
"""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE memory (key TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID",
        """CREATE TABLE incidents (
            id TEXT PRIMARY KEY, check_name TEXT NOT NULL, at REAL NOT NULL,
            resolved_at REAL, body TEXT NOT NULL)""",
        "CREATE INDEX incidents_unresolved ON incidents (check_name) WHERE resolved_at IS NULL",
        "CREATE INDEX incidents_by_time ON incidents (at)",
        """CREATE TABLE journal (
            id TEXT PRIMARY KEY, at REAL NOT NULL, incident TEXT, result TEXT NOT NULL,
            budget TEXT, body TEXT NOT NULL)""",
        "CREATE INDEX journal_by_time ON journal (at)",
        "CREATE INDEX journal_by_incident ON journal (incident) WHERE incident IS NOT NULL",
        "CREATE INDEX journal_by_budget ON journal (budget) WHERE budget IS NOT NULL",
        "CREATE INDEX journal_unfinished ON journal (id) WHERE result = 'started'",
        """CREATE TABLE outbox (
            id TEXT NOT NULL, receiver TEXT NOT NULL, at REAL NOT NULL,
            delivered_at REAL, body TEXT NOT NULL, PRIMARY KEY (id, receiver))""",
        "CREATE INDEX outbox_waiting ON outbox (receiver) WHERE delivered_at IS NULL",
        """CREATE TABLE records (
            id TEXT PRIMARY KEY, kind TEXT NOT NULL, at REAL NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX records_by_time ON records (kind, at)",
        "CREATE INDEX records_in_order ON records (kind)",
        """CREATE TABLE samples (
            step INTEGER NOT NULL, series TEXT NOT NULL, at INTEGER NOT NULL,
            count INTEGER NOT NULL, total REAL NOT NULL, peak REAL NOT NULL,
            PRIMARY KEY (step, series, at)) WITHOUT ROWID""",
    ),
)

# By table, the rows to copy into the fallback store. All of its rows are merged back later.
ESSENTIAL_ROWS = {
    "memory": "json_valid(body)",
    "incidents": "resolved_at IS NULL AND json_valid(body)",
    "journal": """json_valid(body) AND (budget IS NOT NULL OR result = 'started'
        OR incident IN (SELECT id FROM incidents WHERE resolved_at IS NULL))""",
    "outbox": "delivered_at IS NULL AND json_valid(body)",
    "records": """json_valid(body) AND rowid IN (SELECT rowid FROM (
        SELECT rowid, row_number() OVER (PARTITION BY kind ORDER BY rowid DESC) AS age FROM records
        ) WHERE age <= 500)""",
    "samples": "false",
}
