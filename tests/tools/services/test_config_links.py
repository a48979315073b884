"""Which link targets count as a service's configuration."""

import os
import time

import pytest

from autoops.tools.services import config_files
from autoops.tools.services.config_diff import format_diff
from autoops.tools.services.rollback_search import list_writable_paths
from tests.support.platforms import IS_ROOT, requires_linux

pytestmark = requires_linux("it makes symbolic links")
USER_ID = 12345


@pytest.fixture
def config_directory(tmp_path):
    (tmp_path / "etc").mkdir(0o755)
    (tmp_path / "outside").mkdir(0o755)
    (tmp_path / "outside/file").write_text("first\n")
    return tmp_path / "etc"


@pytest.fixture
def compare_edit(instance, config_directory):
    """Return a function that runs `apply_edit` and returns the diff and revertible paths."""

    def compare_versions(apply_edit):
        good_version, _ = config_files.read_version(instance.home, [config_directory])
        time.sleep(0.02)  # ctime is coarse
        apply_edit()
        current_version, _ = config_files.read_version(
            instance.home, [config_directory], good_version.link_roots
        )
        diff = format_diff(
            config_files.find_previous_versions([good_version], current_version), current_version
        )
        return diff, list_writable_paths([good_version], current_version)

    return compare_versions


@pytest.mark.parametrize(
    "target",
    ["../outside/file", "../outside", "../chain", "../alias/file", "../alias/../outside/new"],
)
def test_link_target_edit_is_detected(config_directory, tmp_path, compare_edit, target):
    (tmp_path / "alias").symlink_to("outside")
    (tmp_path / "chain").symlink_to("alias/file")
    (config_directory / "link").symlink_to(target)
    edited_path = tmp_path / "outside" / ("new" if target.endswith("new") else "file")
    diff, paths = compare_edit(lambda: edited_path.write_text("second\n"))
    assert paths == [str(edited_path)]
    assert "+second" in diff


def test_new_link_does_not_mark_target_as_changed(config_directory, compare_edit):
    assert compare_edit(lambda: (config_directory / "link").symlink_to("../outside"))[1] == [
        str(config_directory / "link")
    ]


@pytest.mark.parametrize(
    "target",
    ["link", ".", "..", "/", "/usr/lib", "/dev/null", "/proc/uptime", "/var/log", "../logs"],
)
def test_link_loops_system_files_and_logs_are_not_read(
    instance, config_directory, tmp_path, target
):
    (tmp_path / "logs").mkdir()
    (config_directory / "link").symlink_to(target)
    assert list(config_files.read_version(instance.home, [config_directory])[0].items) == [
        str(config_directory),
        str(config_directory / "link"),
    ]


def test_oversized_link_target_is_reported_but_not_saved(config_directory, tmp_path, compare_edit):
    (config_directory / "link").symlink_to("../outside/file")
    diff, paths = compare_edit(lambda: os.truncate(tmp_path / "outside/file", 5_000_000))
    assert "does not read or revert it" in diff
    assert not paths


@pytest.mark.skipif(not IS_ROOT, reason="it changes owners")
@pytest.mark.parametrize("target", ["../outside/file", "../outside", "../outside/absent"])
@pytest.mark.parametrize("user_controlled_entry", ["link", "directory", "shared directory"])
def test_unprivileged_link_does_not_expose_root_files(
    instance, config_directory, tmp_path, compare_edit, target, user_controlled_entry
):
    (config_directory / "link").symlink_to(target)
    if user_controlled_entry == "shared directory":
        config_directory.chmod(0o777)
    else:
        os.lchown(
            config_directory / "link" if user_controlled_entry == "link" else config_directory,
            USER_ID,
            USER_ID,
        )

    def write_secrets():
        for name in ("file", "absent"):
            (tmp_path / "outside" / name).write_text("confidential\n")

    diff, paths = compare_edit(write_secrets)
    assert "confidential" not in diff
    assert not paths
    items = config_files.read_version(instance.home, [config_directory])[0].items.values()
    assert not any(b"confidential" in item.data for item in items)


@pytest.mark.skipif(not IS_ROOT, reason="it changes owners")
def test_unprivileged_link_to_same_owner_file_is_followed(config_directory, tmp_path, compare_edit):
    (config_directory / "link").symlink_to(target := tmp_path / "outside/file")
    for path in (config_directory, config_directory / "link", target):
        os.lchown(path, USER_ID, USER_ID)
    assert compare_edit(lambda: target.write_text("second\n"))[1] == [str(target)]
