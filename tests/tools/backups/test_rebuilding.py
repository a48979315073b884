"""`restore --from`, the copies of the configuration, and the first backups of a new machine."""

import json
import os
import platform
import shutil

import pytest
from click.testing import CliRunner

from autoops.cli import autoops
from autoops.model import RULES_CALLER
from autoops.tools.backups import config_copies
from autoops.tools.backups.sources import to_archive_name
from tests.support.platforms import requires_linux

SECRET_CONFIG = "# The shop\nnotify.urls = ['json://127.0.0.1:9/swordfish']"
restores_in_place = requires_linux("a Windows path is restored below its drive's letter")


@pytest.fixture
def new_home(tmp_path):
    return tmp_path / "new-home"


@pytest.fixture
def run_restore(job, new_home):
    """A function that runs `restore --from` in an empty home, and returns the JSON output."""

    def run(*arguments, exit_code=0, home=new_home):
        options = ["--home", home, "--json", "--from", job.destination]
        if password_file := job.backend_keys.get("password_file"):
            options += ["--password-file", password_file]
        command_line = list(map(str, ["restore", *options, *arguments]))
        result = CliRunner().invoke(autoops, command_line, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout)

    return run


def set_host_name(monkeypatch, name):
    monkeypatch.setattr(platform, "node", lambda: name)


def snapshot_directory(directory):
    return {path: path.stat().st_mtime_ns for path in (directory, *directory.rglob("*"))}


def create_version(job, text):
    (job.source / "a").write_text(text)
    return job.create_backup().data["version"]


def rebuild_machine(job, run_restore, monkeypatch, host_name):
    """Lose the state and the configuration, and restore the configuration."""
    home = job.instance.home
    job.create_context().store.write("DELETE FROM memory")
    home.config_file.unlink()
    set_host_name(monkeypatch, host_name)
    run_restore("autoops", "--to", home.config_dir.anchor, home=home.config_dir)


def test_restore_from_moved_destination_restores_files_and_config(
    any_job, run_restore, monkeypatch
):
    job = any_job
    job.configure(SECRET_CONFIG)
    job.create_backup()
    job.destination = job.destination.rename(job.destination.with_name("moved"))
    snapshot = snapshot_directory(job.destination)
    set_host_name(monkeypatch, "new")

    assert [entry["name"] for entry in run_restore()] == ["site", "autoops"]
    run_restore("SITE", "--to", job.output_directory)
    entry = run_restore("autoops", "--to", job.output_directory)

    assert (job.restored_source / "sub" / "b").read_text() == "second"
    config_file = job.instance.home.config_file
    assert (job.output_directory / to_archive_name(config_file)).read_text() == (
        config_file.read_text().replace("'json://127.0.0.1:9/swordfish'", '"REDACTED://json-1"')
    )
    assert entry["data"]["redacted_lines"] == [2]
    assert snapshot_directory(job.destination) == snapshot


@pytest.mark.parametrize(
    "name", ["autoops.toml", "state", "state/autoops.db", "state/private/fragments/a.json"]
)
def test_restore_from_with_broken_home_succeeds(job, run_restore, new_home, name):
    job.create_backup()
    (new_home / name).parent.mkdir(parents=True)
    (new_home / name).write_text("[not valid" * 100)

    assert len(run_restore("site")) == 1
    run_restore("site", "--to", job.output_directory)

    assert (job.restored_source / "a").read_text() == "first"


def test_restore_from_with_existing_file_needs_overwrite_and_quarantines(job, run_restore):
    job.create_backup()
    job.restored_source.mkdir(parents=True)
    (job.restored_source / "a").write_text("edited")

    run_restore("site", "--to", job.output_directory, exit_code=1)
    assert (job.restored_source / "a").read_text() == "edited"
    entry = run_restore("site", job.source / "a", "--to", job.output_directory, "--overwrite")

    assert (job.restored_source / "a").read_text() == "first"
    assert os.path.isdir(entry["data"]["quarantine"])


def test_restore_from_with_corrupt_newest_archive_uses_older_version(job, run_restore):
    intact_id, corrupt_id = create_version(job, "older"), create_version(job, "newer")
    archive = job.destination / f"site-{corrupt_id}.tar.zst"
    archive.write_bytes(archive.read_bytes()[::-1])

    entry = run_restore("site", "--to", job.output_directory)

    assert entry["data"]["version"] == intact_id
    assert f"{corrupt_id} was not used" in entry["detail"]


@pytest.mark.parametrize(
    "description", [None, "{", "[" * 100_000, {"sources": ["../etc"]}], ids=type
)
def test_restore_from_with_invalid_description_needs_version(job, run_restore, description):
    version_id = create_version(job, "only")
    path = job.destination / f"site-{version_id}.json"
    if isinstance(description, dict):
        description = json.dumps(json.loads(path.read_text()) | description)
    path.unlink()
    if description:
        path.write_text(description)

    [version] = run_restore("site")
    run_restore("site", "--to", job.output_directory, exit_code=1)
    run_restore("site", "--to", job.output_directory, "--version", version_id)

    assert version["state"] == "damaged"
    assert "description" in version["reason"]
    assert (job.restored_source / "a").read_text() == "only"


def test_restore_from_with_missing_manifest_restores_nothing(job, run_restore):
    version_id = create_version(job, "only")
    (job.destination / f"site-{version_id}.b3sum").unlink()

    entry = run_restore("site", "--to", job.output_directory, "--version", version_id, exit_code=1)

    assert ".b3sum is missing" in entry["detail"]
    assert not job.output_directory.exists()


def test_restore_from_with_several_hosts_needs_host(job, run_restore, monkeypatch):
    for name in ("web1", "web2"):
        set_host_name(monkeypatch, name)
        create_version(job, name)
    set_host_name(monkeypatch, "new")

    entry = run_restore("site", "--to", job.output_directory, exit_code=1)
    run_restore("site", "--to", job.output_directory, "--host", "WEB1")

    assert "(web1, web2)" in entry["detail"]
    assert (job.restored_source / "a").read_text() == "web1"
    assert "web1, web2" in run_restore("site", "--host", "web3", exit_code=1)["error"]


def test_restore_from_with_bad_arguments_names_the_problem(job, run_restore, tmp_path):
    job.create_backup()

    def get_error(*arguments):
        output = run_restore(*arguments, exit_code=1)
        return output.get("error") or output["detail"]

    assert "its jobs are: site, autoops" in get_error("shop")
    assert "is not a directory" in get_error("--from", tmp_path / "missing")
    assert f"try {job.destination}" in get_error("--from", tmp_path)
    assert "is inside" in get_error("site", "--to", job.destination / "out")


def test_scheduled_backup_copies_config(job):
    job.run_routine(caller=RULES_CALLER)

    [copy] = job.destination.glob("*.toml")
    assert copy.read_text().endswith(job.instance.home.config_file.read_text())


def test_backup_after_config_edit_adds_bounded_copies_and_no_archive(job, run_restore, monkeypatch):
    monkeypatch.setattr(config_copies, "MAX_COPY_COUNT", 2)
    for revision in (1, 2, 3, 3):
        job.configure(f"{SECRET_CONFIG}\n# revision {revision}")
        job.create_backup()

    older, newer = (path.read_text() for path in sorted(job.destination.glob("*.toml")))
    assert "# revision 2" in older
    assert "# revision 3" in newer
    assert "swordfish" not in older + newer
    assert len(job.list_archives()) == 1

    max(job.destination.glob("*.toml")).write_text(newer + "mode = 'watch'")
    assert [version["state"] for version in run_restore("autoops")] == ["complete", "damaged"]


@restores_in_place
@pytest.mark.parametrize("host_name", ["old", "new"])
def test_rebuilt_machine_prunes_old_versions_only_after_data_is_back(
    job, run_restore, monkeypatch, host_name
):
    set_host_name(monkeypatch, "old")
    job.configure(keep=2)
    old_ids = [create_version(job, text * 1000) for text in "ab"]
    rebuild_machine(job, run_restore, monkeypatch, host_name)
    shutil.rmtree(job.source)
    job.source.mkdir()

    for text in ("x", "y", "z"):  # a package's placeholder page
        create_version(job, text * 100)
    assert {entry.version.id for entry in job.list_versions()} >= set(old_ids)
    entry = run_restore("site", "--to", job.source.anchor, "--overwrite")
    assert entry["data"]["version"] == old_ids[-1]

    new_ids = [create_version(job, text * 1000) for text in "cde"]
    assert [entry.version.id for entry in job.list_versions()] == new_ids[1:]


@restores_in_place
def test_rebuilt_machine_with_live_predecessor_prunes_none_of_its_versions(
    job, run_restore, monkeypatch
):
    set_host_name(monkeypatch, "old")
    job.configure(keep=1)
    create_version(job, "a")
    rebuild_machine(job, run_restore, monkeypatch, "old")
    create_version(job, "b")
    archives = job.list_archives()
    set_host_name(monkeypatch, "clone")

    for text in "cd":
        create_version(job, text)

    assert job.list_archives()[:-1] == archives
