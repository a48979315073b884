"""ACLs, capabilities and other extended attributes."""

import errno
import os
import shutil
import subprocess

import pytest

from tests.support.platforms import IS_ROOT, requires_linux
from tests.support.xattrs import (
    ACL_XATTR_NAME,
    NET_RAW_CAPABILITY,
    SINGLE_READER_ACL,
    get_xattrs,
    set_xattr,
)
from tests.tools.backups.trees import snapshot_tree

pytestmark = requires_linux("only Linux has extended attributes")


@pytest.fixture
def job(job):
    set_xattr(job.source / "a", ACL_XATTR_NAME, SINGLE_READER_ACL)
    set_xattr(job.source / "sub", "system.posix_acl_default", SINGLE_READER_ACL)
    set_xattr(job.source / "sub/b", "user.tag", b"\0\xff\n=")
    (job.source / "sub/b").chmod(0o444)
    if IS_ROOT:
        os.chown(job.source / "sub/b", 12, 34)
        set_xattr(job.source / "sub/b", "security.capability", NET_RAW_CAPABILITY)
    return job


def snapshot_tree_with_xattrs(root):
    return snapshot_tree(root), {path.name: get_xattrs(path) for path in root.rglob("*")}


def test_archive_restore_preserves_xattrs(job):
    set_xattr(job.source / "a", "user.100%3D=odd", b"")
    job.run_routine()
    job.restore_with_cli()
    assert snapshot_tree_with_xattrs(job.restored_source) == snapshot_tree_with_xattrs(job.source)


@pytest.mark.skipif(not (shutil.which("tar") and shutil.which("zstd")), reason="needs tar, zstd")
def test_tar_restores_xattrs_on_request_and_never_warns(job):
    set_xattr(job.source / "a", "user.100%3D=odd", b"x")
    job.run_routine()
    job.output_directory.mkdir()
    for options in ([], ["--xattrs", "--xattrs-include=*"]):
        command = ["tar", "-xpf", *job.list_archives(), "-C", job.output_directory, *options]
        assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    assert snapshot_tree_with_xattrs(job.restored_source) == snapshot_tree_with_xattrs(job.source)


def test_restic_restore_preserves_xattrs(job):
    job.use_restic()
    job.run_routine()
    job.restore_with_cli()
    assert snapshot_tree_with_xattrs(job.restored_source) == snapshot_tree_with_xattrs(job.source)


def test_directory_xattr_change_creates_new_version(job):
    job.run_routine()
    set_xattr(job.source / "sub", "user.tag", b"new")
    assert not job.run_routine()["backup"].data["unchanged"]


def test_restore_without_acl_support_grants_no_group_access(job, monkeypatch):
    def raise_not_supported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    job.run_routine()
    monkeypatch.setattr(os, "setxattr", raise_not_supported)
    assert job.restore_in_process().data["complete"]
    assert (job.restored_source / "a").stat().st_mode & 0o777 == 0o600
