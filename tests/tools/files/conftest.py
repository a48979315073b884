import pytest

from autoops.host import packages
from autoops.tools.files import tamper_detection
from autoops.tools.files.actions.restore_files import RestoreFiles
from tests.support.filesystems import enter_mount_namespace
from tests.support.platforms import IS_ROOT
from tests.tools.files.support import WatchedTree


@pytest.fixture
def tree_without_baseline(instance):
    return WatchedTree(instance)


@pytest.fixture
def tree(tree_without_baseline):
    assert tree_without_baseline.check_for_finding() is None
    return tree_without_baseline


@pytest.fixture
def no_package_manager(monkeypatch):
    """Hide package operations on the test machine, which would defer every change."""
    monkeypatch.setattr(packages, "is_package_manager_running", lambda: False)
    monkeypatch.setattr(packages, "get_database_mtime_ns", lambda: 0)


@pytest.fixture
def no_quiet_period(monkeypatch):
    """Remove the waits for tests that need the real clock, to compare it with file timestamps."""
    monkeypatch.setattr(RestoreFiles, "get_budget", lambda *_: None)
    monkeypatch.setattr(tamper_detection, "MIN_QUIET_S", 0)
    monkeypatch.setattr(tamper_detection, "MAX_QUIET_S", 0)


@pytest.fixture
def restorable_tree(tree_without_baseline, no_package_manager, no_quiet_period):
    """A tree with `restore = true` and a baseline."""
    assert tree_without_baseline.configure("restore = true").check_for_finding() is None
    return tree_without_baseline


@pytest.fixture
def mount_namespace():
    """Mounts made during the test are private, and end with it."""
    if not IS_ROOT:
        pytest.skip("mounting needs root on Linux")
    with enter_mount_namespace():
        yield
