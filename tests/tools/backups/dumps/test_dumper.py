"""Dumps in each backend, from a client that needs no server. `test_servers` uses real ones."""

import io
import os
import tarfile
from compression import zstd

import pytest
from blake3 import blake3

from autoops.errors import HostError
from autoops.host import temporary_server
from autoops.tools.backups.check import BackupsCheck
from autoops.tools.backups.dumps.client import DumpError
from autoops.tools.backups.dumps.mysql import MysqlClient

ROWS = b"\nINSERT INTO `t` VALUES (1);"


@pytest.fixture
def dumps(monkeypatch):
    """By name, the chunks of each database's dump. An exception among them is raised."""
    chunks_by_name = {"shop": [ROWS]}

    def generate_chunks(chunks):
        for chunk in chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    def refuse_server(_):
        raise HostError("no server is installed")

    monkeypatch.setattr(MysqlClient, "connect", lambda _: None)
    monkeypatch.setattr(MysqlClient, "list_databases", lambda _: list(chunks_by_name))
    monkeypatch.setattr(
        MysqlClient, "dump_database", lambda _, name: generate_chunks(chunks_by_name[name])
    )
    monkeypatch.setattr(MysqlClient, "dump_globals", lambda _: generate_chunks([b"users"]))
    monkeypatch.setattr(temporary_server, "create_directory", refuse_server)
    return chunks_by_name


def test_backup_failed_dump_saves_the_rest_as_standard_archive(job, dumps):
    content = os.urandom(3_000_001)
    dumps |= {"broken": [content, DumpError("lost connection")], "a/b": [content, ROWS]}
    job.configure(databases=["mysql://", "mysql://other:3307/shop"])

    entry = job.create_backup()

    assert (entry.data["outcome"], job.list_states()) == ("failed", ["partial"])
    assert "cannot dump mysql:///broken: lost connection" in job.get_finding().summary
    [archive] = job.list_archives()
    with tarfile.open(fileobj=io.BytesIO(zstd.decompress(archive.read_bytes()))) as tar:
        files = {m.name: tar.extractfile(m).read() for m in tar if m.isfile()}
    assert files["databases/a%2Fb.sql"] == content + ROWS
    assert list(files)[:5] == [
        f"databases/{stem}.sql"
        for stem in (
            "shop",
            "a%2Fb",
            "shop@other-3307",
            "globals/mysql",
            "globals/mysql@other-3307",
        )
    ]
    [manifest] = job.destination.glob("*.b3sum")
    assert manifest.read_text().splitlines() == [
        f"{blake3(data).hexdigest()}  {name}" for name, data in files.items()
    ]


def test_backup_repeated_dump_failure_retains_complete_version(job, dumps):
    job.configure(sources=None, databases=["mysql:///shop"], keep=1)
    job.create_backup()
    dumps["shop"] = [ROWS, DumpError("lost connection")]

    assert [job.create_backup().result for _ in range(2)] == ["failed"] * 2

    assert job.list_states() == ["complete"]
    job.restore_into_empty_directory()
    assert (job.output_directory / "databases" / "shop.sql").read_bytes() == ROWS


def test_backup_unchanged_dump_writes_new_version(job, dumps):
    job.configure(databases=["mysql:///shop"])
    assert len({job.create_backup().data["version"] for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("chunks", "reason"),
    [
        ([ROWS], "shrank from"),
        ([bytes(30_000)], "no longer has any rows"),
        (None, "no longer exists"),
    ],
)
def test_backup_lost_data_is_suspect_until_accepted(job, dumps, chunks, reason):
    dumps |= {"shop": [ROWS[:5], ROWS[5:], bytes(30_000)], "other": [ROWS]}
    job.configure(databases=["mysql://"], keep=1)
    job.create_backup()
    dumps["shop"] = [DumpError("a failure must not reset the baseline")]
    job.create_backup()
    dumps["shop"] = chunks
    if not chunks:
        del dumps["shop"]

    assert all(reason in job.create_backup().detail for _ in range(2))
    assert job.list_states() == ["complete", "partial", "doubted"]
    assert job.create_backup(accept_sources=True).result == "done"
    assert job.create_backup().result == "done"


def test_restore_test_without_server_reports_hashes_only(job, dumps):
    job.configure(sources=None, databases=["mysql:///shop"])
    expected = "only hashes were checked for mysql:///shop: no server is installed"

    entry = job.run_routine()["trial-restore"]

    assert (entry.result, entry.data["limitation"]) == ("done", expected)
    assert expected in BackupsCheck(job.create_context()).run_check().summary
