"""The `[[log]]` keys for servers that run on every system."""

POSTGRESQL = {
    "match": ["FATAL|PANIC"],
    "ignore": [
        "authentication failed|pg_hba.conf|unsupported frontend protocol|no PostgreSQL user name",
        "(role|database) .* does not exist|connection to client lost|due to idle",
        "due to administrator command|the database system is|terminating connection because",
    ],
}
"""Ignores the errors that a client causes, and those that each session logs at a restart."""
