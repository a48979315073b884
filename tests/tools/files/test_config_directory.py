"""The configuration directory: edits and services' data files raise no finding; other files do."""

import json
import os
import sys

import pytest

from autoops.config.diff import format_diff
from autoops.daemon import crash_recovery
from autoops.daemon.config_reloader import ConfigReloader
from autoops.model import ChangeRecord
from autoops.tools.files.check import FilesCheck
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

BASE_CONFIG = build_checks_config("files")
EDITED_CONFIG = BASE_CONFIG + '[notify]\nremind_after = "2h"\n'
SERVICE_CONFIG = (
    BASE_CONFIG + '[[service]]\nname = "worker"\ncommand = ["python3", "-m", "worker"]\n'
)
EDITOR_FILES = (
    *("autoops.toml~", "autoops.toml.bak", "autoops.toml.save", "autoops.toml.2027-01-08"),
    *(".autoops.toml.swp", ".autoops.toml.un~", ".#autoops.toml", "#autoops.toml#"),
)


def get_reported_names(instance):
    findings = FilesCheck(instance.open_context()).run_check().findings
    paths = (
        path
        for finding in findings
        for key in ("added", "changed", "removed")
        for path in finding.evidence[key]
    )
    return set(map(os.path.basename, paths))


def get_changes(instance):
    return instance.open_context(write=False).store.records.list_since(ChangeRecord, 0)


def test_config_edit_with_editor_files_yields_no_finding(instance):
    instance.write_config(BASE_CONFIG)
    assert get_reported_names(instance) == set()
    instance.write_config(EDITED_CONFIG)
    for name in (*EDITOR_FILES, "unexpected.toml"):
        (instance.directory / name).write_text(BASE_CONFIG)
    assert get_reported_names(instance) == {"unexpected.toml"}


@requires_linux("it changes modes and creates links")
@pytest.mark.parametrize(
    "tamper",
    [
        lambda file: file.chmod(0o666),
        lambda file: file.unlink(),
        lambda file: file.symlink_to(file.rename(file.with_name("autoops.toml.old"))),
    ],
    ids=["writable", "removed", "link"],
)
def test_config_mode_change_removal_or_symlink_yields_finding(instance, tamper):
    instance.write_config(BASE_CONFIG)
    get_reported_names(instance)
    tamper(instance.home.config_file)
    assert get_reported_names(instance) == {"autoops.toml"}


def test_config_edit_with_explicit_watch_yields_finding(instance):
    watch = '[[watch]]\npath = "."\n'
    instance.write_config(BASE_CONFIG + watch)
    get_reported_names(instance)
    instance.write_config(EDITED_CONFIG + watch)
    assert get_reported_names(instance) == {"autoops.toml"}


def test_service_data_files_yield_no_finding(instance):
    instance.write_config(SERVICE_CONFIG)
    script = instance.directory / "worker.py"
    script.write_text('open("state.json", "w"); open(f"result-{uuid4()}.txt", "w")')
    get_reported_names(instance)
    names = ("state.json", "result-0f8fad5b-d9cb-469f-a165.txt", "app.pid", "a.db-wal", "a.log.1")
    names += ("1799452809", "2027-01-08", "0f8fad5b-d9cb-469f-a165")
    for content in ("first", "second"):
        for name in names:
            (instance.directory / name).write_text(content)
        assert get_reported_names(instance) == set()
    (instance.directory / "state.json").unlink()
    for name in ("worker.py", "state.py", "unexpected.txt", "x"):
        (instance.directory / name).write_text(script.read_text() + "# edited")
    assert get_reported_names(instance) == {"worker.py", "state.py", "unexpected.txt", "x"}


def test_data_file_without_service_in_directory_yields_finding(instance):
    instance.write_config(SERVICE_CONFIG + 'directory = "elsewhere"\n')
    get_reported_names(instance)
    (instance.directory / "worker.pid").write_text("1")
    assert get_reported_names(instance) == {"worker.pid"}


def test_config_edit_with_stale_reloader_is_recorded_once(instance):
    instance.write_config(BASE_CONFIG)
    ctx, stale_reloader = instance.open_context(), ConfigReloader(instance.home, last_good=False)
    stale_reloader.save_last_good(ctx)
    instance.write_config(EDITED_CONFIG)
    for _ in range(2):
        crash_recovery.open_recovered_context(
            instance.home, ConfigReloader(instance.home, last_good=False)
        ).store.close()
        stale_reloader.save_last_good(ctx)
    [change] = get_changes(instance)
    assert change.diff.endswith('+[notify]\n+remind_after = "2h"')


def test_format_diff_redacts_secrets(tmp_path):
    old_config = '[notify]\nurls = ["slack://oldtoken/channel"]\n'
    new_config = """[notify]
# urls = ["tgram://commented/chat"]
heartbeat = "https://example.org/ping/abcdef"
[[service]]
name = "app"
command = ["app"]
probe = "http://127.0.0.1/health"
env.DB_PASSWORD = '''firstline
secondline'''
"""
    diff = format_diff(old_config.encode(), new_config.encode("utf-16"), tmp_path / "autoops.toml")
    assert '+probe = "http://127.0.0.1/health"' in diff
    for secret in ("oldtoken", "commented", "abcdef", "firstline", "secondline"):
        assert secret not in diff


def test_daemon_records_valid_edit_and_reports_invalid_edit(instance):
    instance.write_config(BASE_CONFIG)
    instance.start_daemon()
    script = "import time; open('output.txt', 'w').close(); time.sleep(300)"
    command = json.dumps([sys.executable, "-c", script])
    instance.home.config_file.rename(instance.directory / "autoops.toml~")
    instance.home.config_file.write_text(
        f'{BASE_CONFIG}[[service]]\nname = "app"\ncommand = {command}\n'
    )
    wait_until((instance.directory / "output.txt").exists)
    [change] = wait_until(lambda: get_changes(instance))
    assert '+name = "app"' in change.diff
    instance.write_config("mood = 1")
    assert [incident.finding.kind for incident in wait_until(instance.list_incidents)] == [
        "bad_config"
    ]
