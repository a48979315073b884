import json
import os
import shutil
import subprocess

import pytest

from autoops.model import RULES_CALLER, ActionStatus
from autoops.tools.backups.source_selection import build_sources
from tests.tools.backups.trees import corrupt_one_byte, create_edge_case_files, snapshot_tree

pytestmark = pytest.mark.skipif(not shutil.which("restic"), reason="needs restic")
PASSWORD = "correct-horse"


@pytest.fixture
def job(job, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("RESTIC_")]:
        monkeypatch.delenv(name)
    (tmp_path / "password").write_text(PASSWORD + "\n")
    job.keys = {"destination": None, "restic": job.destination, "keep": 1}
    job.configure(**job.keys, password_file=tmp_path / "password")
    return job


def run_restic(job, *arguments):
    command = ["restic", "--no-cache", "--repo", job.destination, *arguments]
    return subprocess.check_output(command, env={**os.environ, "RESTIC_PASSWORD": PASSWORD})


@pytest.mark.parametrize("is_new", [False, pytest.param(True, marks=pytest.mark.long)])
def test_restore_reproduces_source_tree(job, is_new):
    if not is_new:
        job.use_restic()
    create_edge_case_files(job.source)
    assert [(e.result, e.detail) for e in job.run_routine().values() if e.result != "done"] == []
    job.restore_with_cli()
    assert snapshot_tree(job.restored_source) == snapshot_tree(job.source)
    assert [path.name for path in job.output_directory.iterdir()] == [job.source.parts[1]]


@pytest.mark.parametrize("address", ["~/repository", "local:~/repository", "local:{}/repository"])
def test_repository_inside_source_is_excluded_for_any_address_form(job, address, monkeypatch):
    monkeypatch.setenv("HOME", str(job.source))
    monkeypatch.setenv("USERPROFILE", str(job.source))
    (job.source / "repository").mkdir()
    (job.source / "repository" / "pack").write_text("stored")
    job.configure(destination=None, restic=address.format(job.source))
    ctx = job.create_context()
    assert (
        build_sources(ctx, ctx.config.backups[0], None).scan(lambda _: None).totals.file_count == 2
    )


@pytest.mark.long
def test_prune_retains_foreign_snapshots_and_password_is_not_stored(job, monkeypatch):
    run_restic(job, "init")
    run_restic(job, "backup", job.source)
    monkeypatch.setenv("RESTIC_PASSWORD", PASSWORD)
    job.configure(**job.keys)
    job.run_routine(caller=RULES_CALLER)
    entries = job.modify_and_run(caller=RULES_CALLER)
    assert entries["prune-backups"].result is ActionStatus.DONE
    snapshots = json.loads(run_restic(job, "snapshots", "--json"))
    assert [bool(snapshot.get("tags")) for snapshot in snapshots] == [False, True]
    assert snapshots[1]["id"].startswith(entries["backup"].data["version"])
    for path in filter(os.path.isfile, job.instance.directory.rglob("*")):
        assert PASSWORD.encode() not in path.read_bytes()


@pytest.mark.long
def test_restore_of_selected_paths_does_not_overwrite(job):
    (job.source / "sub" / "[b]").write_text("bracketed")
    job.run_routine()
    assert job.restore_with_cli("sub/[b]", "--dry-run")["data"]["files"] == 1
    assert job.restore_with_cli("sub/[b]")["data"]["files"] == 1
    (job.restored_source / "sub" / "[b]").write_text("mine")
    assert job.restore_with_cli(exit_code=1)["data"]["files"] == 2
    assert (job.restored_source / "sub" / "[b]").read_text() == "mine"


@pytest.mark.long
def test_missing_source_is_partial_and_corrupt_pack_fails(job, tmp_path, monkeypatch):
    monkeypatch.setenv("RESTIC_PASSWORD", PASSWORD)
    job.configure(**job.keys, sources=[job.source, tmp_path / "gone"], exclude=["b", "source"])
    data = job.run_routine()["backup"].data
    assert (data["outcome"], data["files"]) == ("partial", 1)
    for pack in job.destination.glob("data/*/*"):
        pack.chmod(0o600)
        corrupt_one_byte(pack)
    assert job.run_routine()["backup"].data["outcome"] == "failed"


def test_missing_password_or_directory_creates_nothing(job, monkeypatch):
    job.configure(**job.keys)
    assert "set password_file" in job.run_routine()["backup"].detail
    monkeypatch.setenv("RESTIC_PASSWORD", PASSWORD)
    job.destination.rmdir()
    assert "mount or create it" in job.run_routine()["backup"].detail
    assert not job.destination.exists()
