"""Tests retries after a sharing violation, which Windows raises briefly during a rename."""

from pathlib import Path

from autoops.daemon.config_reloader import ConfigReloader
from autoops.tools.faults import canary


def wrap_with_one_failure(function):
    pending_errors = [PermissionError(13, "Permission denied")]

    def wrapper(*arguments):
        if pending_errors:
            raise pending_errors.pop()
        return function(*arguments)

    return wrapper


def test_config_fragment_is_reloaded_after_sharing_violation(instance, monkeypatch):
    instance.write_config("")
    reloader = ConfigReloader(instance.home, last_good=False)
    instance.home.fragments_dir.mkdir(parents=True)
    (instance.home.fragments_dir / "new.json").write_text('{"service": [{"name": "added"}]}')
    monkeypatch.setattr(Path, "read_bytes", wrap_with_one_failure(Path.read_bytes))

    assert [reloader.refresh(), reloader.refresh()] == [False, True]
    assert reloader.config.find_service("added")


def test_canary_retries_on_sharing_violation():
    assert canary.retry_on_sharing_violation(wrap_with_one_failure(str.upper), "text") == "TEXT"
