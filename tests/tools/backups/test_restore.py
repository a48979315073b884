import os
import platform
import shutil
from compression import zstd

import pytest
from blake3 import blake3

from autoops.context import ProgressListener
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.sources import to_archive_name
from tests.support.platforms import requires_linux


def write_crafted_archive(archive, *members):
    """Replace `archive` and its manifest with `members`. Every file contains `evil`."""
    stream, manifest = b"", ""
    for path, member_type, target in members:
        content = b"evil" * (member_type == tar_header.FILE)
        member = tar_header.TarMember(path, member_type, 0o777, 0, 0, 0, len(content), target)
        stream += (
            tar_header.encode_header(member) + content + tar_header.build_padding(len(content))
        )
        manifest += f"{blake3(content).hexdigest()}  {path}\n" * bool(content)
    archive.write_bytes(zstd.compress(stream + tar_header.END_OF_ARCHIVE))
    archive.with_name(archive.name.replace(".tar.zst", ".b3sum")).write_bytes(manifest.encode())


@pytest.fixture
def outside_directory(tmp_path):
    (directory := tmp_path / "outside").mkdir(mode=0o700)
    (directory / "b").write_text("untouched")
    mode = directory.stat().st_mode
    yield directory
    assert [(p.read_text(), p.stat().st_nlink) for p in directory.iterdir()] == [("untouched", 1)]
    assert directory.stat().st_mode == mode


def test_restore_selects_version_and_path(job):
    first_version = job.run_routine()["backup"].data["version"]
    job.modify_and_run()
    assert first_version in job.instance.run_cli("restore", "site").stdout
    job.restore_with_cli(job.source / "a", "--version", first_version)
    assert [(p.name, p.read_text()) for p in job.restored_source.iterdir()] == [("a", "first")]
    assert job.restore_in_process(paths=("sub/",)).data["files"] == 1
    assert "nope is not in this version" in job.restore_in_process(paths=("nope",)).detail
    assert "matches no version" in job.restore_in_process(version="1999").detail


def test_hard_link_is_restored_without_its_target(job):
    os.link(job.source / "a", job.source / "sub" / "twin")
    job.run_routine()
    assert job.restore_in_process(paths=("sub/twin",)).data["complete"]
    assert [p.read_text() for p in job.restored_source.rglob("*") if p.is_file()] == ["first"]


def test_restore_replaces_files_only_with_overwrite(job):
    job.run_routine()
    job.restored_source.mkdir(parents=True)
    (job.restored_source / "a").write_text("mine")
    for options in (["--dry-run"], []):
        data = job.restore_with_cli(*options, exit_code=1)["data"]
        assert (data["files"], data["existing"]) == (1, [str(job.restored_source / "a")])
        assert (job.restored_source / "sub").exists() == (not options)
    assert (job.restored_source / "a").read_text() == "mine"
    assert job.restore_in_process(overwrite=True).data["complete"]
    assert (job.restored_source / "a").read_text() == "first"


def test_restore_on_new_host_needs_only_destination_and_config(job, monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "the-dead-one")
    job.run_routine()
    job.instance.delete_state()
    shutil.rmtree(job.source)
    job.restore_with_cli()
    assert (job.restored_source / "sub" / "b").read_text() == "second"


def test_checksum_mismatch_replaces_no_file(job):
    archive = job.get_archive_path(job.run_routine())
    job.restore_in_process()
    data = zstd.decompress(archive.read_bytes()).replace(b"first", b"f1rst")
    archive.write_bytes(zstd.compress(data))
    assert "name a --version" in job.restore_in_process(overwrite=True).detail
    entry = job.restore_in_process(overwrite=True, version="2")
    assert ("does not match its hash" in entry.detail, entry.data["files"]) == (True, 1)
    assert sorted(path.name for path in job.restored_source.iterdir()) == ["a", "sub"]
    assert (job.restored_source / "a").read_text() == "first"


@pytest.mark.parametrize("overwrite", [False, True])
def test_crafted_archive_cannot_escape_target_directory(job, outside_directory, overwrite):
    source_name = to_archive_name(job.source)
    write_crafted_archive(
        job.get_archive_path(job.run_routine()),
        (f"{source_name}/{'../' * 40}{outside_directory}/b", tar_header.FILE, ""),
        (f"{outside_directory}/b", tar_header.FILE, ""),
        (f"{source_name}/door", tar_header.SYMLINK, str(outside_directory)),
        (f"{source_name}/door", tar_header.DIRECTORY, ""),
        (f"{source_name}/door/b", tar_header.FILE, ""),
        (f"{source_name}/hard", tar_header.HARD_LINK, f"{source_name}/door/b"),
        (
            f"{source_name}/harder",
            tar_header.HARD_LINK,
            f"{source_name}/{'../' * 40}{outside_directory}/b",
        ),
        (f"{source_name}/soft", tar_header.SYMLINK, f"{outside_directory}/b"),
        (f"{source_name}/soft", tar_header.FILE, ""),
        (f"{source_name}/device", b"3", ""),
        (f"{source_name}/fine", tar_header.FILE, ""),
    )
    assert not job.restore_in_process(overwrite=overwrite, version="2").data["complete"]
    files = {p.name: p.read_text() for p in job.restored_source.iterdir() if not p.is_symlink()}
    assert (files["fine"], set(files.values())) == ("evil", {"evil"})
    assert "device" not in files


@requires_linux("Windows cannot rename a directory that is in use")
def test_directory_replaced_by_symlink_during_restore_is_not_followed(job, outside_directory):
    class SymlinkSwapListener(ProgressListener):
        def on_progress(self, task, done=0, total=None):
            subdirectory = job.restored_source / "sub"
            if subdirectory.exists() and not subdirectory.is_symlink():
                subdirectory.rename(job.restored_source / "moved")
                subdirectory.symlink_to(outside_directory)

    job.run_routine()
    job.restore_in_process(SymlinkSwapListener(), overwrite=True)
    assert (job.restored_source / "moved" / "b").read_text() == "second"


def test_restore_reports_unreadable_last_backup(job):
    job.create_backup()
    (job.source / "a").write_text("changed")
    version = job.create_backup().data["version"]
    (job.destination / f"site-{version}.json").write_text("{")
    assert f"{version}, was not used" in job.restore_into_empty_directory().detail
