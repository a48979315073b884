"""SQLite databases among the sources."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from autoops.base import quarantine
from autoops.host import live_database
from autoops.host.trees import open_root
from autoops.tools.backups import databases
from tests.support.platforms import IS_ROOT, skip_on_wine
from tests.tools.backups.trees import read_files

WRITER_SCRIPT = """
import os, sqlite3, sys, time
connection = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
connection.executescript("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 20")
print(flush=True)
for index in range(10**6):
    connection.executescript(f'''BEGIN IMMEDIATE;
        UPDATE accounts SET balance = balance - 1, padding = randomblob(900)
            WHERE id = {index % 500};
        UPDATE accounts SET balance = balance + 1 WHERE id = {999 - index % 500}; COMMIT''')
    time.sleep(0.001)
"""
SCRIPT_RUNNER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript(sys.argv[2])
print(flush=True)
sys.stdin.read()
"""
UNCOMMITTED_UPDATE_SQL = "PRAGMA cache_size = 1; BEGIN; UPDATE accounts SET balance = 7"


def create_database(path, journal_mode="wal"):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"""
            PRAGMA synchronous = OFF; PRAGMA journal_mode = {journal_mode};
            CREATE TABLE accounts(id INTEGER PRIMARY KEY, balance, padding);
            CREATE INDEX by_balance ON accounts(balance);
            WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 999)
            INSERT INTO accounts SELECT id, 0, randomblob(900) FROM n""")
    return path


def start_client(job, script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    process = job.instance.spawn_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def kill_client(process):
    process.kill()
    process.wait()


def get_total_balance(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return connection.execute("SELECT sum(balance) FROM accounts").fetchone()[0]


@pytest.mark.parametrize(
    ("any_job", "journal_mode"),
    [("archive", "wal"), ("archive", "delete"), ("restic", "wal")],
    indirect=["any_job"],
)
def test_busy_database_without_extension_is_saved_consistently(any_job, journal_mode):
    start_client(any_job, WRITER_SCRIPT, create_database(any_job.source / "History", journal_mode))
    assert any_job.create_backup().data["outcome"] == "complete"
    any_job.restore_into_empty_directory()
    assert sorted(os.listdir(any_job.restored_source)) == ["History", "a", "sub"]
    assert get_total_balance(any_job.restored_source / "History") == 0


def test_idle_database_is_saved_byte_for_byte_and_not_modified(job):
    create_database(job.source / "app.db")
    expected = read_files(job.source)
    job.create_backup()
    assert job.create_backup().data["unchanged"]
    job.restore_into_empty_directory()
    assert read_files(job.source) == read_files(job.restored_source) == expected


@pytest.mark.parametrize("keys", [{"exclude": ["*-wal"]}, {"sources": ["app.db"]}])
def test_commit_only_in_wal_creates_new_version(job, keys):
    database = create_database(job.source / "app.db")
    job.configure(**keys | ({"sources": [database]} if "sources" in keys else {}))
    job.create_backup()
    start_client(job, SCRIPT_RUNNER, database, "UPDATE accounts SET balance = 5 WHERE id = 1")
    assert [job.create_backup().data["unchanged"] for _ in range(2)] == [False, True]
    job.restore_into_empty_directory()
    assert get_total_balance(job.restored_source / "app.db") == 5


@pytest.mark.parametrize("has_crashed", [False, True])
@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_open_transaction_is_rolled_back_only_in_copy(job, journal_mode, has_crashed):
    database = create_database(job.source / "app.db", journal_mode)
    client = start_client(
        job, SCRIPT_RUNNER, database, f"PRAGMA locking_mode = EXCLUSIVE; {UNCOMMITTED_UPDATE_SQL}"
    )
    if has_crashed:
        kill_client(client)
    expected = read_files(job.source)
    assert job.create_backup().data["outcome"] == "complete"
    job.restore_into_empty_directory()
    assert get_total_balance(job.restored_source / "app.db") == 0
    assert read_files(job.source) == expected


@skip_on_wine("Wine's locks do not make a read fail")
def test_locked_database_without_journal_makes_backup_partial(job, monkeypatch):
    monkeypatch.setattr(live_database, "LOCK_TIMEOUT_S", 0.0)
    database = create_database(job.source / "app.db", "delete")
    start_client(
        job, SCRIPT_RUNNER, database, f"PRAGMA journal_mode = MEMORY; {UNCOMMITTED_UPDATE_SQL}"
    )
    data = job.create_backup().data
    assert (data["outcome"], "database is locked" in data["skipped"][0]) == ("partial", True)


def test_corrupt_database_is_saved_verbatim_as_partial(job):
    database = create_database(job.source / "app.db")
    good_version = job.create_backup().data["version"]
    with open(database, "r+b") as file:
        file.seek(40_960)
        file.write(b"\xff" * 8192)
    data = job.create_backup().data
    assert data["outcome"] == "partial"
    assert job.restore_into_empty_directory().data["version"] == good_version
    job.restore_into_empty_directory(version=data["version"])
    assert (job.restored_source / "app.db").read_bytes() == database.read_bytes()


def test_schema_with_custom_collation_is_not_corrupt(job):
    with closing(sqlite3.connect(job.source / "app.db")) as connection:
        connection.create_collation("custom", lambda *_: 0)
        connection.executescript("CREATE TABLE t(x COLLATE custom PRIMARY KEY) WITHOUT ROWID")
    assert job.create_backup().data["outcome"] == "complete"


@pytest.mark.skipif(not IS_ROOT, reason="needs root")
def test_copy_database_runs_as_file_owner(job, tmp_path):
    database = create_database(job.source / "app.db")
    for path in (job.source, database):
        os.chown(path, 4321, 4321)
    content = database.read_bytes()
    live_database.copy_database(database, tmp_path / "copy", 60)
    assert {path.stat().st_uid for path in job.source.glob("app.db*")} == {4321}
    assert (get_total_balance(tmp_path / "copy"), database.read_bytes()) == (0, content)


def test_take_snapshot_rejects_database_replaced_by_symlink(job, tmp_path):
    database = create_database(job.source / "app.db")
    other_database = create_database(tmp_path / "other")
    with open_root(job.source) as directory, directory.open("app.db")[0] as file:
        database.unlink()
        database.symlink_to(other_database)
        with pytest.raises(databases.DatabaseSnapshotError):
            databases.take_snapshot(directory, "app.db", file, tmp_path / "copy", 60)
    assert [path.name for path in tmp_path.glob("[co][ot]*")] == ["other"]


@pytest.mark.parametrize("is_database_lost", [False, True])
def test_restore_never_leaves_stale_wal_beside_database(job, is_database_lost):
    create_database(job.source / "app.db")
    job.create_backup()
    job.restore_into_empty_directory()
    database = job.restored_source / "app.db"
    kill_client(start_client(job, SCRIPT_RUNNER, database, "UPDATE accounts SET balance = 5"))
    wal_content = (job.restored_source / "app.db-wal").read_bytes()
    if is_database_lost:
        database.unlink()
        assert "app.db-wal would corrupt" in job.restore_in_process(paths=("app.db",)).detail
        assert not database.exists()
    assert job.restore_in_process(paths=("app.db",), overwrite=True).data["complete"]
    assert get_total_balance(database) == 0
    assert (
        wal_content in read_files(quarantine.get_quarantine_directory(job.instance.home)).values()
    )


def test_configured_sidecars_are_merged_into_database_copy(job):
    database = create_database(job.source / "app.db")
    job.configure(sources=[f"{database}{suffix}" for suffix in ("", "-wal", "-journal")])
    start_client(job, SCRIPT_RUNNER, database, "DELETE FROM accounts WHERE id > 899")
    assert job.create_backup().data["outcome"] == "complete"
    job.restore_into_empty_directory()
    assert list(read_files(job.restored_source)) == ["app.db"]
    with closing(sqlite3.connect(job.restored_source / "app.db")) as connection:
        assert connection.execute("SELECT count(*) FROM accounts").fetchone() == (900,)
