from pathlib import Path

import pytest

from autoops import guard
from autoops.host.protected import get_cleanup_exemption_reason, get_protection_reason
from autoops.model import ActionStatus
from autoops.skills.daily_ops.cleanup import run_cleanup
from autoops.tools.cleanup.actions.clean_directory import CleanDirectory
from tests.support.platforms import IS_WINDOWS, requires_linux

HOME_VARIABLE = "USERPROFILE" if IS_WINDOWS else "HOME"


@pytest.mark.parametrize(
    "path", ["/", "/etc", "/usr/bin", "/bin", "/var", "/home", "/root", "/proc/1"]
)
@requires_linux("it names Linux directories")
def test_system_and_home_directories_are_protected(path):
    assert get_protection_reason(Path(path))
    assert get_cleanup_exemption_reason(Path(path))


@pytest.mark.parametrize(
    "path", ["/tmp", "/var/tmp", "/var/log", "/var/cache/x", "/dev/shm", "/usr/local/tomcat/logs"]
)
@requires_linux("it names Linux directories")
def test_temp_log_and_cache_directories_are_not_protected(path):
    assert not get_protection_reason(Path(path))
    assert not get_cleanup_exemption_reason(Path(path))


@pytest.mark.parametrize("path", ["/etc/ssh", "/var/lib/dpkg/info", "/srv/git/.ssh"])
@requires_linux("it names Linux directories")
def test_config_directories_allow_restore_but_not_cleanup(path):
    assert not get_protection_reason(Path(path))
    assert get_cleanup_exemption_reason(Path(path))


def test_home_is_protected_but_subdirectory_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path))
    assert "home directory" in get_protection_reason(tmp_path)
    assert not get_cleanup_exemption_reason(tmp_path / "Downloads")


@requires_linux("it names Linux directories")
def test_system_directory_is_refused_as_root_even_through_symlink(cleanup):
    (cleanup.root / "link").symlink_to("/etc")
    rules = cleanup.build_rule(path="/") + cleanup.build_rule(path=cleanup.root / "link")
    entries = run_cleanup(cleanup.create_context(rules, write=False), "temp")
    assert [entry.result for entry in entries] == [ActionStatus.REFUSED] * 2
    assert "leads to /etc, which is a system directory" in entries[1].detail


@pytest.mark.parametrize("relative_path", ["", "state", "state/private", "backups"])
def test_own_directories_are_refused_as_roots(cleanup, relative_path):
    [entry] = run_cleanup(
        cleanup.create_context(
            cleanup.build_rule(path=cleanup.instance.directory / relative_path, kind="temp")
        ),
        "temp",
    )
    assert entry.result is ActionStatus.REFUSED
    assert "autoops" in entry.detail


@pytest.mark.parametrize("key", ["destination", "restic"])
def test_backup_destination_is_refused_as_root_and_skipped_inside_root(cleanup, key):
    archive = cleanup.create_file("vault/site/old.tar.zst")
    cleanup.create_file("other")
    job_config = (
        f"[[backup]]\nname = 'site'\nsources = ['/srv/x']\n{key} = '{cleanup.root}/vault'\n"
    )
    [entry] = run_cleanup(
        cleanup.create_context(job_config + cleanup.build_rule(path=archive.parent)), "temp"
    )
    assert entry.result is ActionStatus.REFUSED
    assert 'the backup "site"' in entry.detail
    run_cleanup(cleanup.create_context(job_config + cleanup.build_rule()), "temp")
    assert cleanup.list_remaining() == {"vault", "vault/site", "vault/site/old.tar.zst"}


def test_user_home_and_autoops_home_are_skipped_inside_root(cleanup, monkeypatch):
    cleanup.create_file("ann/thesis")
    deletable_file = cleanup.create_file("other")
    monkeypatch.setenv(HOME_VARIABLE, str(cleanup.root / "ann"))
    [entry] = run_cleanup(
        cleanup.create_context(cleanup.build_rule(path=cleanup.root.parent)), "temp"
    )
    assert entry.data["deleted"] == [str(deletable_file)]
    assert cleanup.instance.home.config_file.exists()


def test_drill_directory_is_cleaned_by_action_but_not_by_daily_cleanup(cleanup):
    filler_file = cleanup.create_file(cleanup.instance.home.drills_dir / "disk/filler")
    ctx = cleanup.create_context(cleanup.build_rule(path=filler_file.parent))
    run_cleanup(ctx, "temp")
    assert filler_file.exists()
    guard.execute_action(ctx, CleanDirectory(filler_file.parent, None), "test")
    assert not filler_file.exists()
