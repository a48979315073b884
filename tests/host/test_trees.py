import os
import subprocess

import pytest

from autoops.host.trees import FileType, open_root, resolve_trusted_path, walk
from tests.support.platforms import IS_ROOT, NON_UNICODE_NAME, requires_linux
from tests.support.xattrs import ACL_XATTR_NAME, SINGLE_READER_ACL, get_xattrs, set_xattr


def raise_error(error):
    raise error


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/inner").write_text("inner")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/inner").write_text("original")
    return tmp_path / "tree"


def test_walk_lists_symlinks_without_following(tree):
    (tree / "link").symlink_to(tree.parent / "outside")
    (tree / NON_UNICODE_NAME).touch()
    with open_root(tree) as root:
        file_types = {
            entry.path: entry.file_stat.kind for entry in walk(root, on_error=raise_error)
        }
    assert file_types == {
        "sub": FileType.DIRECTORY,
        "sub/inner": FileType.FILE,
        "link": FileType.LINK,
        NON_UNICODE_NAME: FileType.FILE,
    }


def test_walk_directory_replaced_by_symlink_reports_error(tree):
    errors = []
    with open_root(tree) as root:
        for entry in walk(root, on_error=errors.append):
            assert entry.path == "sub"
            (tree / "sub").rename(tree.parent / "moved")
            (tree / "sub").symlink_to(tree.parent / "outside")
    assert [(type(item), item.filename) for item in errors] == [
        (NotADirectoryError, str(tree / "sub"))
    ]


@requires_linux("it compares modes")
def test_handle_writes_do_not_follow_symlink(tree):
    outside_file = tree.parent / "outside/inner"
    original_stat = outside_file.stat()
    (tree / "link").symlink_to(outside_file)
    with open_root(tree) as root:
        root.set_mode("link", 0o777)
        root.set_times("link", 1, 1)
        with pytest.raises(FileExistsError):
            root.create("link")
        with pytest.raises(OSError, match="link"):
            root.open("link", write=True)
        with root.open_replacement("link", 0o640) as file:
            file.write(b"new")
    assert (outside_file.stat(), outside_file.read_text()) == (original_stat, "original")
    assert (tree / "link").lstat().st_mode == 0o100640


@pytest.mark.parametrize("name", ["..", ".", "", "sub/inner", "/etc", "a\0b"])
def test_open_directory_rejects_invalid_entry_name(tree, name):
    with open_root(tree) as root, pytest.raises(OSError, match="one entry"):
        root.open_directory(name)


@requires_linux("it makes a FIFO")
def test_open_fifo_fails_without_blocking(tree):
    os.mkfifo(tree / "pipe")
    with open_root(tree) as root, pytest.raises(OSError, match="Not a regular file"):
        root.open("pipe")


def test_open_replacement_on_error_preserves_original(tree):
    with (
        open_root(tree / "sub") as directory,
        pytest.raises(KeyError),
        directory.open_replacement("inner"),
    ):
        raise KeyError
    assert [(item.name, item.read_text()) for item in (tree / "sub").iterdir()] == [
        ("inner", "inner")
    ]


@requires_linux("Windows has no unnamed files")
@pytest.mark.parametrize("supports_tmpfile", [True, False])
def test_open_replacement_uses_unnamed_file_when_supported(tree, monkeypatch, supports_tmpfile):
    if not supports_tmpfile:
        monkeypatch.setattr(
            "autoops.host.linux.abi.O_TMPFILE", os.O_DIRECTORY
        )  # opening an unnamed file then fails, as on NFS
    with open_root(tree / "sub") as directory, directory.open_replacement("inner") as file:
        file.write(b"new")
        assert len(os.listdir(tree / "sub")) == (1 if supports_tmpfile else 2)
    assert [(item.name, item.read_text()) for item in (tree / "sub").iterdir()] == [
        ("inner", "new")
    ]


@requires_linux("it needs an ACL")
@pytest.mark.parametrize(
    ("mode", "expected_acl"), [(0o640, SINGLE_READER_ACL), (0o600, None)], ids=["same", "new"]
)
def test_open_replacement_preserves_acl_unless_mode_changes(tree, mode, expected_acl):
    set_xattr(tree / "sub/inner", ACL_XATTR_NAME, SINGLE_READER_ACL)
    with open_root(tree / "sub") as directory, directory.open_replacement("inner", mode) as file:
        file.write(b"new")
    assert get_xattrs(tree / "sub/inner").get(ACL_XATTR_NAME) == expected_acl


def test_open_root_rejects_symlink_in_path(tree):
    (tree.parent / "alias").symlink_to("outside/../tree")
    with pytest.raises(NotADirectoryError):
        open_root(tree.parent / "alias/sub")
    assert resolve_trusted_path(tree.parent / "alias/sub/absent") == tree / "sub/absent"


@pytest.mark.skipif(not IS_ROOT, reason="only root can change a link's owner")
def test_resolve_rejects_symlink_of_other_user(tree):
    (tree / "link").symlink_to(tree.parent / "outside")
    os.lchown(tree / "link", 12345, 12345)
    with pytest.raises(PermissionError, match="another user's link"):
        resolve_trusted_path(tree / "link")


@requires_linux("it limits descriptors")
def test_walk_deep_tree_uses_bounded_descriptors(tree):
    import resource

    directory = open_root(tree)
    for _ in range(2000):
        with directory as parent:
            parent.create_directory("d")
            parent.create_directory("side")
            directory = parent.open_directory("d")
    directory.close()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 60, limits[1]))
    try:
        with open_root(tree) as root:
            entries = walk(
                root,
                on_error=raise_error,
                should_descend=lambda entry: entry.name != "sub",
                on_leave=lambda parent, name: parent.remove_directory(name),
            )
            assert sum(1 for _ in entries) == 4001
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert os.listdir(tree) == ["sub"]


@requires_linux("it makes a bind mount")
def test_walk_skips_bind_mount_of_same_filesystem(tree):
    mount = ["mount", "--bind", tree.parent / "outside", tree / "sub"]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting needs root")
    try:
        with open_root(tree) as root:
            assert [entry.path for entry in walk(root, on_error=raise_error)] == ["sub"]
            assert len(list(walk(root, on_error=raise_error, cross_mounts=True))) == 2
    finally:
        subprocess.run(["umount", tree / "sub"], check=True)
